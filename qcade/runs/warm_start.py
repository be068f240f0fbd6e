"""Works out the settings and weights that a new run takes from the run that --init-from names."""

from typing import Any

import numpy as np

from dqn.config import HeadSettings, TorsoSettings
from qcade.algorithms import algorithm
from qcade_core.config import RunConfig
from qcade_core.machine import MACHINE_SETTINGS
from qcade_core.storage.checkpoints import Checkpoint

# The learner that goes on in an environment from each one that learns from a log
_ONLINE = {"offline-q": "dqn", "cloning": "policy-gradient", "model-based": "q-learning"}
_OF_THE_POLICY = {*TorsoSettings.fields(), *HeadSettings.fields(), "scale_rewards", "gamma", "frame_size", "colour"}
NAMES_THE_TASK = ("env", "env_kwargs", "wrapper", "frame_stack", "image_layout")


def inherited_settings(earlier: RunConfig, env_name: str | None) -> dict[str, Any]:
    """Returns the earlier run's settings that the new run uses in place of a preset. ε starts at its final value.

    From a run on a log, only the settings that shape the policy are kept. `env_name` is the new run's environment.
    """
    values, own = earlier.to_dict(), {"seed", "label", "init_from", "stop_at_score", *MACHINE_SETTINGS}
    if env_name not in (None, earlier.env):
        own |= {"env", "env_kwargs", "max_episode_steps"}
    if earlier.data:
        online = _ONLINE[earlier.algo]
        kept = (_OF_THE_POLICY | {*NAMES_THE_TASK}) & algorithm(online).config.fields().keys()
        values = {name: value for name, value in values.items() if name in kept} | {"algo": online}
    elif "epsilon_end" in values:
        values["epsilon_start"] = values["epsilon_end"]
    return {name: value for name, value in values.items() if name not in own}


def over_preset(inherited: dict[str, Any], preset: dict[str, Any], config: type[RunConfig]) -> dict[str, Any]:
    """Merges the settings of a policy that was learned from a log into an online learner's preset."""
    values = preset | {name: value for name, value in inherited.items() if name in config.fields() and name != "algo"}
    if "epsilon_end" in config.fields():
        values["epsilon_start"] = values.get("epsilon_end", config.fields()["epsilon_end"].default)
    return values


def starting_arrays(checkpoint: Checkpoint, algo: str) -> dict[str, np.ndarray]:
    """Returns the earlier policy's weights for the new network. A cloned policy gets a critic that predicts 0."""
    arrays = checkpoint.policy
    if (checkpoint.metadata["config"].get("algo"), algo) != ("cloning", "policy-gradient"):
        return arrays
    # The critic's hidden units are copies of the actor's, which leaves the layer norm's mean and spread as they were.
    doubled = {name: np.concatenate([a, a]) for name, a in arrays.items() if name.startswith(("hidden.", "norm."))}
    critic = {f"value.{name}": np.zeros_like(arrays[f"actions.{name}"][:1]) for name in ("weight", "bias")}
    return arrays | doubled | critic
