import torch

from dqn.envs.frame_stack import FrameStack
from qcade_core.action_space import ActionSpace
from qcade_core.observation_space import ObservationSpace
from qcade_core.spaces import Spaces
from qcade_core.task import Task


def test_a_stack_slides_and_a_new_episode_fills_it():
    stack = FrameStack(
        Task("test", "", Spaces(ObservationSpace("vector", (3,), "float32", frames=3), ActionSpace(2)), None),
        2,
        torch.device("cpu"),
    )
    for frame, is_transition in ((1.0, [False, False]), (2.0, [True, True]), (3.0, [True, False]), (4.0, [True, True])):
        stack.push(torch.full((2, 1), frame), torch.tensor(is_transition))
    assert stack.observations.tolist() == [[2, 3, 4], [3, 3, 4]]
