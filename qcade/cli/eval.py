"""Score a run's policy on whole episodes, in the environment that it was trained in."""

import argparse
import dataclasses
import json

from qcade.cli.policy_flags import add_policy_flags, add_video_flags, load_keywords
from qcade.runs.action_names import action_names
from qcade.runs.loading import load
from qcade.runs.opponents import against
from qcade.runs.scoring import check_episode_steps, rules
from qcade.video.film import check_video_seconds, film, rendering_env, video_path
from qcade.video.q_panel import QPanel
from qcade_core.errors import UserError
from qcade_core.evaluation import Episode, Evaluation, cut_text, evaluate, score_text
from qcade_core.progress import number, printable
from qcade_core.two_players import wins_draws_losses


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_policy_flags(parser)
    parser.add_argument(
        "--episode-steps", type=int, default=0, metavar="N", help="score only each episode's first N steps"
    )
    parser.add_argument(
        "--opponent", metavar="WHO", help="in a two-player game: random (the default), another run, or FILE.py:RULE"
    )
    add_video_flags(parser)
    parser.add_argument("--q-panel", action="store_true", help="show the Q-values beside the video")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    if args.video is None and args.q_panel:
        raise UserError("--q-panel is part of a video. Add --video play.mp4")
    check_episode_steps(args.episode_steps)
    check_video_seconds(args.video_seconds, args.video)
    video = None if args.video is None else video_path(args.video)
    policy = load(args.run, **load_keywords(args))
    episodes, seed, epsilon = rules(policy.config, args.episodes, args.seed, args.epsilon)
    task = against(policy.task, args.opponent)
    if video:
        with rendering_env(task) as env:
            panel = QPanel(policy.learned, action_names(task, env)) if args.q_panel else None
            shown = Episode(env, task.spaces, seed, epsilon, args.episode_steps)
            film(policy, shown, video, panel, args.video_seconds)
        rest = evaluate(policy, task, episodes - 1, seed + 1, epsilon, episode_steps=args.episode_steps)
        result = Evaluation(
            [shown.score, *rest.returns], [shown.length, *rest.lengths], [shown.truncated, *rest.truncated]
        )
    else:
        result = evaluate(policy, task, episodes, seed, epsilon, episode_steps=args.episode_steps)
    protocol = result.protocol(task) + cut_text(args.episode_steps)
    if args.json:
        metadata = {
            "env": task.name,
            "protocol": protocol,
            "checkpoint": policy.checkpoint,
            "step": policy.step,
            **({"video": str(video)} if video else {}),
        }
        scores = {"mean": result.mean, "std": result.std, **dataclasses.asdict(result)}
        print(json.dumps(metadata | {"seed": seed, "epsilon": epsilon, "draws": policy.draws} | scores))
        return 0
    truncated = sum(result.truncated)
    print(printable(f"{task.name} ({protocol}), ε = {epsilon:g}"))
    print(
        f"The {policy.checkpoint} checkpoint, from step {policy.step:,}"
        + (", drawing its actions" if policy.draws else "")
    )
    print(
        f"Score {score_text(result.mean, result.std)} over {episodes} episodes, "
        f"from {number(min(result.returns), 6)} to {number(max(result.returns), 6)}"
        + (f"; {truncated} truncated at the time limit" if truncated else "")
    )
    if task.against:
        print("Won {}, drew {} and lost {}.".format(*wins_draws_losses(result.returns)))
    if video:
        print(printable(f"{video} shows the first episode, which scored {number(result.returns[0], 6)}."))
    return 0
