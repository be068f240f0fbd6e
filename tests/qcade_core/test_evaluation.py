import itertools

import numpy as np
from toys import Counter

from qcade.runs.environments import make_task
from qcade_core.config import RunConfig
from qcade_core.evaluation import evaluate
from qcade_core.policy import Policy, Recall


class CountsItsSteps(Policy):
    """Takes action 1 only where its own count of the episode's steps is the one that it sees."""

    has_memory = True

    def step_batch(self, observations, action_masks, recalls, luck):
        counts = np.array([recall.memory if recall else 0 for recall in recalls])
        actions = (counts == observations[:, 0]).astype(int)
        return actions, list(map(Recall, counts + 1, actions))

    def act_batch(self, observations, action_masks):
        raise AssertionError("a policy with memory needs its state")

    def arrays(self):
        return {}


class PaysTheAction(Counter):
    def reset(self, *, seed=None, options=None):
        self.length = 2 + (seed or 0) % 5
        return super().reset(seed=seed)

    def step(self, action):
        self.reward = float(action)
        return super().step(action)


def test_each_episode_has_a_state_of_its_own_which_starts_afresh():
    task = make_task(PaysTheAction, RunConfig())
    policy = CountsItsSteps(task.spaces)
    result = evaluate(policy, task, episodes=25, seed=0, epsilon=0)
    assert result.returns == result.lengths == list(itertools.islice(itertools.cycle(range(2, 7)), 25))
    policy.reset()
    assert [policy.act([count], reward=0) for count in (0, 1, 0)] == [1, 1, 0]
    policy.reset()
    assert policy.act([0]) == 1
