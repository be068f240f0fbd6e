"""Writes a policy as one ONNX file, which takes a batch of raw observations and returns Q-values or logits."""

import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qcade.onnx.inputs import ColumnInput, Normaliser, column_inputs, final_normaliser, memory_inputs, sample_inputs
from qcade.runs.action_names import action_names
from qcade.runs.environments import is_own_code
from qcade.runs.loading import TrainedPolicy
from qcade_core.errors import RunError, UserError, require_extra
from qcade_core.observation_space import ObservationSpace
from qcade_core.policy import QPolicy, Recall
from qcade_core.redaction import redact, redact_location
from qcade_core.storage.outputs import output_path, replacing
from tabular.learning.policy import TablePolicy

if TYPE_CHECKING:
    import onnx

LARGEST_MODEL = 2_000_000_000  # one protobuf message holds 2 GiB
TOLERANCE = 1e-3  # of the largest Q-value; rounding in float32 stays far below it
MEMORY_RULE = (
    "At an episode's start, pass zeros as memory, -1 as last_action and 0 as last_reward. After that, pass the last "
    "call's next_memory, the action that was taken (counted from 0), and its reward."
)


def export(policy: TrainedPolicy, file: str | Path, *, action_mask: bool | None = None) -> float:
    """Writes a policy as an ONNX file, after checking that ONNX Runtime computes the same values as the policy.

    Args:
        policy: A trained policy, from `qcade.load`.
        file: The path to write, which must end in `.onnx`.
        action_mask: Whether the model gets an optional `action_mask` input. By default it gets one if the environment
            may have masks.

    Returns:
        The largest difference between the model's values and the policy's, on random sample observations.
    """
    path = output_path(file, ".onnx")
    ranking, columns, normaliser = policy.ranking, column_inputs(policy), final_normaliser(policy.statistics)
    require_extra("export", "Export", "onnx", "onnxscript", "onnxruntime")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report its use to its makers
    import onnx

    from qcade.onnx.columns import with_column_inputs
    from qcade.onnx.graphs import add_mask_input, rename_output, table_model

    if sum(array.nbytes for array in policy.arrays().values()) > LARGEST_MODEL:
        raise UserError("This policy is over 2 GB, too large for one ONNX file. Use qcade.load instead.")
    with replacing(path) as partial:
        if isinstance(policy.learned, TablePolicy):
            model = table_model(policy.spaces, policy.learned.table)
        else:
            from qcade.onnx.networks import network_model

            example = sample_inputs(policy.spaces.observation, 2) | memory_inputs(policy, 2)
            model = network_model(ranking, example, normaliser)  # type: ignore[arg-type]
        if columns:
            model = with_column_inputs(model, policy.spaces.observation, columns)
        if may_have_masks(policy) if action_mask is None else action_mask:
            add_mask_input(model.graph, policy.spaces.action.count)
        rename_output(model.graph, output_name(policy))
        onnx.helper.set_model_props(model, _metadata(policy))
        difference = _verify(model, policy, normaliser, columns)
        onnx.save(model, partial)
    return difference


def output_name(policy: TrainedPolicy) -> str:
    return "q_values" if isinstance(policy.learned, QPolicy) else "logits"


def may_have_masks(policy: TrainedPolicy) -> bool:
    """Returns whether the policy's environment may give action masks. A user's own environment always may."""
    if column_inputs(policy):
        return False
    if is_own_code(policy.config.env) or not policy.config.env:
        return True
    try:
        task = policy.task
    except UserError:  # it is not installed, or not registered, here
        return True
    return task.has_action_masks


def _verify(
    model: "onnx.ModelProto", policy: TrainedPolicy, normaliser: Normaliser | None, columns: list[ColumnInput]
) -> float:
    import onnxruntime

    from qcade.onnx.columns import sample_columns

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    differences = []
    for count in (1, 5):
        inputs = sample_inputs(policy.spaces.observation, count)
        seen = (
            inputs["observations"]
            if "observations" in inputs
            else policy.spaces.observation.join([*inputs.values()], (count,))
        )
        if normaliser:
            inputs = {"observations": seen * normaliser.deviation + normaliser.mean}
            seen = (inputs["observations"] - normaliser.mean) / normaliser.deviation
        if columns:
            inputs, seen = sample_columns(columns, seen)
        remembered = memory_inputs(policy, count)
        recalls: list[Recall | None] = list(map(Recall, *remembered.values())) if remembered else [None] * count
        (theirs, *their_memory), (ours, memory) = (
            session.run(None, inputs | remembered),
            policy.ranking.q_step(seen, recalls),
        )
        if memory is not None and not np.allclose(their_memory[0], memory, atol=TOLERANCE):
            raise RunError("The ONNX model's memory differs from the policy's, so no file was written.")
        legal = np.isfinite(ours)
        slack = TOLERANCE * abs(ours[legal]).max(initial=1e-3)
        if theirs.shape != ours.shape or not np.allclose(theirs, ours, rtol=0, atol=slack):
            raise RunError("The ONNX model's Q-values differ from the policy's, so no file was written.")
        differences.append(abs(theirs[legal] - ours[legal]).max(initial=0))
    return float(max(differences))


def _metadata(policy: TrainedPolicy) -> dict[str, str]:
    config, spaces = policy.config, policy.spaces
    metadata = {
        "env_kwargs": json.dumps(redact(config.env_kwargs)),
        "algo": config.algo,
        "checkpoint": policy.checkpoint,
        "step": policy.step,
        "observation_shape": list(spaces.observation.shape),
        "observation_dtype": spaces.observation.dtype,
        "preprocessing": _preprocessing(spaces.observation),
        "first_action": spaces.action.first,
        "action": f"{_action_rule(policy)}; -inf marks an action that is illegal",
        "eval_epsilon": config.eval_epsilon,
        **_environment_metadata(policy),
    }
    if policy.has_memory:
        metadata["memory"] = MEMORY_RULE
    if spaces.headings:
        metadata["columns"] = json.dumps(
            {c.name: c.categories or None for c in spaces.observation.columns}, ensure_ascii=False
        )
    if column_inputs(policy):
        metadata["preprocessing"] = "None: pass each column to the input of its name. A blank is NaN, or empty text."
    wrappers = wrappers_to_apply(policy)
    if wrappers:
        metadata["preprocessing"] = f"{wrappers} {str(metadata['preprocessing']).removeprefix('None: ')}"
    outside = [entry for entry in policy.statistics if not entry.get("is_last")]
    if outside:
        metadata["statistics"] = json.dumps(outside)
    return {key: str(value) for key, value in metadata.items()}


def wrappers_to_apply(policy: TrainedPolicy) -> str:
    """Returns a sentence that tells the user which wrappers to apply before the model, or "" if there are none."""
    if final_normaliser(policy.statistics):
        return "NormalizeObservation is inside the model, so apply only the wrappers beneath it."
    if policy.statistics:
        return (
            "Apply the environment's wrappers first, with the numbers in the metadata's `statistics`. "
            "NormalizeObservation is (x - mean) / sqrt(var + 1e-8)."
        )
    return "Apply the environment's wrappers first." if policy.config.wrapper else ""


def _environment_metadata(policy: TrainedPolicy) -> dict[str, str]:
    if not policy.config.env:
        named = {"state_names": policy.spaces.observation.state_names, "action_names": policy.spaces.action.names}
        return {key: json.dumps(names, ensure_ascii=False) for key, names in named.items() if names}
    try:
        task = policy.task
    except UserError:  # the user's code was not passed again, or a package is missing; the model needs neither
        return {"env": Path(redact_location(policy.config.env)).name}
    with task.make() as env:
        names = json.dumps(action_names(task, env), ensure_ascii=False)
    preprocessing = (task.atari and task.atari.preprocessing) or _preprocessing(task.spaces.observation)
    name = redact_location(task.name)
    return {"env": name, "protocol": task.protocol, "action_names": names, "preprocessing": preprocessing}


def _action_rule(policy: TrainedPolicy) -> str:
    spaces = policy.spaces
    choice = "random_choice(softmax(logits))" if policy.draws else f"argmax({output_name(policy)})"
    if spaces.action.names:
        return f"action_names[{choice}]"
    if not spaces.action.sizes:
        return f"{choice} + first_action"
    return f"unravel_index({choice}, {list(spaces.action.sizes)}) + {list(spaces.action.starts)}"


def _preprocessing(space: ObservationSpace) -> str:
    stack = (
        f" Stack the newest {space.frames}, oldest first; an episode's first fills the stack."
        if space.frames > 1
        else ""
    )
    if space.state_names:
        return f"Pass the state's position in state_names, counted from 0.{stack}"
    if space.parts:
        how = "each to its own input" if space.kind == "mixed" else "end to end, as whole numbers"
        return f"Pass the observation's parts {', '.join(part.name for part in space.parts)}, {how}.{stack}"
    if stack:
        return f"Pass the environment's observations.{stack}"
    if space.kind == "discrete":
        return (
            f"None: pass the environment's observations, each as {math.prod(space.shape)} whole number(s), "
            f"which start at {list(space.starts)} and take {list(space.sizes)} values."
        )
    return "None: pass the environment's observations. Centring and scaling are inside the model."
