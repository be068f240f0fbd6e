import pickle

import pytest

import qcade
from qcade.cli import main
from qcade.keywords import as_keywords


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("--n-step must be a number, not '--x y'.", "n_step must be a number, not '--x y'."),
        ("Use --torso impala, or --no-spectral-norm.", 'Use torso="impala", or spectral_norm=False.'),
        (
            "--noisy-sigma has no effect without --noisy. Add it.",
            "noisy_sigma has no effect without noisy=True. Add it.",
        ),
        (
            "Set --replay-size 1,000 or more, or --eval-episodes above 0.",
            "Set replay_size=1_000 or more, or eval_episodes above 0.",
        ),
        (
            "Choose another --out, or go on with --resume runs/a--b",
            'Choose another out=, or go on with resume="runs/a--b"',
        ),
        ("Name one, such as: --env Pong", 'Name one, such as: env="Pong"'),
        ("Drop --lr. See: qcade train --help", "Drop lr. See: qcade train --help"),
        (
            "Watch: qcade eval RUN --video a.mp4. Or use --algo dqn.",
            'Watch: qcade eval RUN --video a.mp4. Or use algo="dqn".',
        ),
        ("Use qcade.load, and the run's --seed or the other's.", "Use qcade.load, and the run's seed or the other's."),
    ],
)
def test_flags_become_keywords(flags, keywords):
    assert as_keywords(flags) == keywords


def test_python_is_told_keywords_and_a_terminal_flags(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(qcade.UserError, match=r'^plan_every has no effect without algo="model-based"\.'):
        qcade.train("mario", plan_every=5)
    assert main(["train", "--env", "mario", "--plan-every", "5"]) == 2
    assert "--plan-every has no effect without --algo model-based." in capsys.readouterr().err
    run = qcade.train("mario", steps=10, eval_episodes=0, quiet=True)
    with pytest.raises(qcade.UserError, match='checkpoint="last"'):
        qcade.load(run, "best")
    with pytest.raises(qcade.UserError, match=r"^episodes must"):
        qcade.evaluate(qcade.load(run), episodes=0)
    with pytest.raises(qcade.UserError, match=r'^video_seconds shapes a video. Add video="play.mp4"'):
        qcade.watch(run, video_seconds=3)


def test_the_functions_can_still_be_sent_to_other_processes():
    assert pickle.loads(pickle.dumps(qcade.train)) is qcade.train
