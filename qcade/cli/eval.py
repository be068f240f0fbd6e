"""Score a run's policy on whole episodes, under the rules that its checkpoint holds."""

import argparse
import dataclasses
import json

from qcade.runs.action_names import action_names
from qcade.runs.environments import parse_env_kwargs
from qcade.runs.loading import load
from qcade.runs.scoring import rules
from qcade.video.film import film, rendering_env, video_path
from qcade.video.q_panel import QPanel
from qcade_core.errors import UserError
from qcade_core.evaluation import Episode, Evaluation, evaluate, score_text
from qcade_core.progress import number, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", help="a run's folder, or a shipped agent")
    parser.add_argument("--episodes", type=int, metavar="N", help="default: as many as the run's final evaluation")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="episode i is seeded with S + i")
    parser.add_argument("--epsilon", type=float, metavar="E", help="default: the run's --eval-epsilon")
    parser.add_argument("--checkpoint", choices=["last", "best"], help="default: best, unless it is outdated")
    parser.add_argument("--env", metavar="NAME", help="the run's own MODULE:NAME, or another environment like it")
    parser.add_argument("--env-kwargs", nargs="+", action="extend", metavar="NAME=VALUE", help="change its arguments")
    parser.add_argument("--wrapper", action="append", metavar="MODULE:NAME", help="the run's own, or others")
    parser.add_argument("--video", metavar="FILE", help="film the first episode, as .mp4 or .gif")
    parser.add_argument("--q-panel", action="store_true", help="show the Q-values beside the video")
    parser.add_argument("--video-seconds", type=float, metavar="T", help="film only the first T seconds")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    if args.video is None and (args.q_panel or args.video_seconds is not None):
        raise UserError("--q-panel and --video-seconds shape a video. Add --video play.mp4")
    if args.video_seconds is not None and not 0 < args.video_seconds <= 10**6:
        raise UserError(f"--video-seconds must be above 0 and at most 1,000,000, not {args.video_seconds}.")
    video = None if args.video is None else video_path(args.video)
    kwargs = args.env_kwargs and parse_env_kwargs(args.env_kwargs)
    policy = load(args.run, args.checkpoint, env=args.env, env_kwargs=kwargs, wrapper=args.wrapper)
    episodes, seed, epsilon = rules(policy.config, args.episodes, args.seed, args.epsilon)
    task = policy.task
    if video:
        with rendering_env(task) as env:
            panel = QPanel(policy.learned, action_names(task, env)) if args.q_panel else None
            shown = Episode(env, task.spaces, seed, epsilon)
            film(policy, shown, video, panel, args.video_seconds)
        rest = evaluate(policy, task, episodes - 1, seed + 1, epsilon)
        result = Evaluation(
            [shown.score, *rest.returns], [shown.length, *rest.lengths], [shown.truncated, *rest.truncated]
        )
    else:
        result = evaluate(policy, task, episodes, seed, epsilon)
    if args.json:
        metadata = {
            "env": task.name,
            "protocol": result.protocol(task),
            "checkpoint": policy.checkpoint,
            "step": policy.step,
            **({"video": str(video)} if video else {}),
        }
        scores = {"mean": result.mean, "std": result.std, **dataclasses.asdict(result)}
        print(json.dumps(metadata | {"seed": seed, "epsilon": epsilon, "draws": policy.draws} | scores))
        return 0
    truncated = sum(result.truncated)
    print(printable(f"{task.name} ({result.protocol(task)}), ε = {epsilon:g}"))
    print(
        f"The {policy.checkpoint} checkpoint, from step {policy.step:,}"
        + (", drawing its actions" if policy.draws else "")
    )
    print(
        f"Score {score_text(result.mean, result.std)} over {episodes} episodes, "
        f"from {number(min(result.returns), 6)} to {number(max(result.returns), 6)}"
        + (f"; {truncated} truncated at the time limit" if truncated else "")
    )
    if video:
        print(printable(f"{video} shows the first episode, which scored {number(result.returns[0], 6)}."))
    return 0
