"""Writes the messages that a run prints when it starts, ends or is interrupted."""

import sys
from typing import Any

from qcade.runs.environments import must_be_named, wrapper_options
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.evaluation import cut_text, score_text
from qcade_core.progress import clock, number
from qcade_core.session import Session
from qcade_core.shell import command_line
from qcade_core.tables.names import IN_MEMORY
from qcade_core.verdict.causes import ADVICE, SHORT_RUN_CAUSES

SAME_CODE = "with the same env and functions"
VERDICTS = {
    "not learned": "The policy does not score clearly more than random play.",
    "still rising": "The policy beats random play, and more steps should raise its score.",
    "level": "The policy beats random play, and its score has stopped rising.",
}


def opening(session: Session) -> None:
    config, task, learner, path = session.config, session.task, session.learner, session.folder.path
    limits = [
        *(["the score is level"] if config.stop_if_level_after and config.eval_episodes > 1 else []),
        *([f"{config.steps:,} steps"] if config.steps else []),
        *([f"{config.minutes:g} minutes"] if config.minutes else []),
        *([f"a score of {config.stop_at_score:g}"] if config.stop_at_score is not None else []),
    ]
    session.display.table(
        {
            **({"Environment": f"{task.name} ({task.protocol})"} if task.has_environment else {}),
            **task.notes,
            **(task.dataset.describe() if task.load_data else {}),
            "Learner": f"{config.algo}, preset {config.preset}, seed {config.seed}",
            **learner.describe(),
            "Until": " or ".join(limits) or "Ctrl-C",
            "Folder": str(path),
            "Curves": command_line(["tensorboard", "--logdir", str(path)]),
        }
    )
    for remark in task.dataset.remarks if task.load_data else ():
        session.display.log(remark)
    if config.steps and config.steps <= learner.warmup_steps:
        session.display.log(
            f"Warning: this run will not learn. Its {config.steps:,} steps end within the warm-up of "
            f"{learner.warmup_steps:,}. Raise --steps, or lower --warmup-steps."
        )


def closing(session: Session, summary: dict[str, Any]) -> None:
    path = str(session.folder.path)
    lines = [f"Trained for {summary['steps']:,} steps in {clock(summary['seconds'])}."]
    if final := summary.get("evaluation"):
        lines.append(
            f"Score {score_text(summary['score'], final['std'])} over {len(final['returns'])} fresh episodes "
            f"({final['checkpoint']} checkpoint, ε = {final['epsilon']:g}, {summary['protocol']}"
            f"{cut_text(final['episode_steps'])})."
        )
        if final["draws"]:
            lines.append("The policy draws its actions at random, which scores more here than taking the likeliest.")
        lines += _verdict_lines(summary)
    lines += ["Next:", "  " + _eval_command(session), "  " + command_line(["qcade", "report", path])]
    if session.task.against and not _needs_python(session.config):
        lines.append("  " + command_line(["qcade", "play", path, *_env_option(session.config)]))
    more_may_help = summary.get("verdict") != "level" and {*summary.get("causes", ())} <= SHORT_RUN_CAUSES
    if more_may_help and not session.learner_is_finished:
        lines.append("  " + resume_command(session, steps=2 * summary["steps"]))
    session.display.log("\n".join(lines))


def _verdict_lines(summary: dict[str, Any]) -> list[str]:
    verdict, causes = summary["verdict"], summary["causes"]
    if verdict is None:
        return ["No verdict: one episode cannot tell skill from luck. Raise --eval-episodes."]
    sentence = "The policy is untrained." if "no update" in causes else VERDICTS[verdict]
    lines = [f"Verdict: {verdict}. {sentence}"]
    for name, score, error in (
        ("The policy", "score", "score_error"),
        ("Random play", "random_score", "random_error"),
        ("Your rule", "baseline_score", "baseline_error"),
    ):
        if score in summary:
            lines.append(f"  {name:12} {number(summary[score], 6)} (standard error {number(summary[error], 2)})")
    lines += [f"Likely cause: {ADVICE[cause]}" for cause in causes]
    if causes or verdict == "not learned":
        lines.append("docs/did-not-learn.md says what to try.")
    return lines


def saved(session: Session) -> str:
    return f"Saved at step {session.learner.steps:,}. {_how_to_go_on(session)}"


def not_saved(session: Session, reason: str) -> str:
    try:
        kept = session.folder.checkpoints.load("last", lambda _: None)
    except (UserError, OSError):
        kept = None
    left = "There is no earlier checkpoint."
    if kept:
        left = f"The last checkpoint is {kept.path}, at step {kept.metadata['step']:,}. {_how_to_go_on(session)}"
    return f"Step {session.learner.steps:,} is not saved{f' ({reason})' if reason else ''}. {left}"


def _how_to_go_on(session: Session) -> str:
    return f"To go on:\n  {resume_command(session)}"


def resume_command(session: Session, steps: int | None = None) -> str:
    config, path = session.config, str(session.folder.path)
    if session.callback or _needs_python(config) or config.data == IN_MEMORY:
        return f"qcade.train(..., resume={path!r}{f', steps={steps}' if steps else ''})  # {SAME_CODE}"
    program = ["python", sys.argv[0]] if sys.argv[0].endswith("train.py") else ["qcade", "train"]
    return command_line([*program, "--resume", path, *_env_option(config), *(["--steps", str(steps)] if steps else [])])


def _eval_command(session: Session) -> str:
    config, path = session.config, str(session.folder.path)
    if session.task.spaces.headings and not (session.task.has_environment or _needs_python(config)):
        return command_line(["qcade", "predict", path, "NEW.csv", "--out", "decisions.csv"])
    if not session.task.has_environment:
        return f"qcade.load({path!r}).act(observation)  # in Python"
    if _needs_python(config):
        return f"qcade.evaluate(qcade.load({path!r}, ...))  # {SAME_CODE}"
    video = ["--video", "play.gif"] if session.task.atari else []  # only emulators are drawn without an extra
    return command_line(["qcade", "eval", path, *_env_option(config), *video])


def _needs_python(config: RunConfig) -> bool:
    settings = config.to_dict() | {"label": ""}
    return config.env.startswith("<") or "custom" in settings.values()


def _env_option(config: RunConfig) -> list[str]:
    return [*(["--env", config.env] if must_be_named(config.env) else []), *wrapper_options(config.wrapper)]
