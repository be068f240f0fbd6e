"""Finds the game that `qcade play` names, and the scores to beat in it."""

from qcade.reports.published import random_and_human
from qcade.runs.configuration import config_from_dict, plan_run
from qcade.runs.loading import stored_task
from qcade.runs.shipped import find_run
from qcade_core.storage.run_folder import RunFolder
from qcade_core.task import Task


def task_and_rivals(name: str, env: str | None) -> tuple[Task, dict[str, float]]:
    """Returns the game and the scores to beat. It loads no policy, so that the window opens quickly."""
    rivals = {}
    if RunFolder(path := find_run(name)).holds_run():
        folder = RunFolder.existing(path)
        task = stored_task(folder, config_from_dict(folder.read_config()), {}, env)
        score = folder.read_summary().get("score")
        if isinstance(score, int | float):
            rivals["the agent"] = float(score)
    else:
        task = plan_run(env or name, {"device": "cpu"}).task
    if task.atari and task.name in random_and_human():
        rivals["the published human"] = random_and_human()[task.name][1]
    return task, rivals
