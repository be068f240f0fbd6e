import json

import numpy as np
import pytest
import torch
from cues import Shop
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from dqn.config import TorsoSettings
from dqn.networks.network import make_preprocessing
from qcade import UserError
from qcade_core.action_masks import flat_mask
from qcade_core.errors import SpaceError
from qcade_core.gym_spaces import read_spaces, spaces_of
from qcade_core.spaces import Spaces

TWO = spaces.Discrete(2)


def of(observations=TWO, actions=TWO, layout="auto"):
    return read_spaces(observations, actions, layout)


@pytest.mark.parametrize(
    ("shape", "layout", "given_to_torso"),
    [
        ((12, 8, 8), "auto", (12, 8, 8)),
        ((8, 8, 12), "auto", (12, 8, 8)),
        ((30, 40, 3), "auto", (3, 30, 40)),
        ((3, 30, 40), "auto", (3, 30, 40)),
        ((9, 9), "auto", (1, 9, 9)),
        ((4, 9, 7, 3), "auto", (12, 9, 7)),
        ((4, 3, 9, 7), "auto", (12, 9, 7)),
        ((17, 9, 10), "channels-first", (17, 9, 10)),
        ((9, 9, 3), "flat", (243,)),
        ((4, 128), "auto", (512,)),
    ],
)
def test_an_image_reaches_the_torso_the_right_way_round(shape, layout, given_to_torso):
    described = of(spaces.Box(0, 255, shape, np.uint8), layout=layout).observation
    inputs = make_preprocessing(described, TorsoSettings())
    assert (
        inputs.shape
        == inputs(torch.zeros(2, *shape, dtype=getattr(torch, described.dtype))).shape[1:]
        == given_to_torso
    )


def test_both_layouts_of_a_stack_give_the_same_input():
    last = torch.randint(256, (2, 4, 9, 7, 3), dtype=torch.uint8)
    inputs = [
        make_preprocessing(of(spaces.Box(0, 255, frames.shape[1:], np.uint8)).observation, TorsoSettings(motion=True))(
            frames
        )
        for frames in (last, last.permute(0, 1, 4, 2, 3))
    ]
    assert torch.equal(*inputs)
    assert torch.allclose(255 * inputs[0][:, 0], last[:, 1, ..., 0].float() - last[:, 0, ..., 0], atol=1e-3)


def test_floats_are_centred_before_they_are_rounded():
    images = 300 + torch.rand(8, 6, 6, 3)
    inputs = make_preprocessing(of(spaces.Box(300, 301, (6, 6, 3))).observation, TorsoSettings())
    inputs.calibrate(images)
    assert torch.allclose(inputs(images, torch.bfloat16).float(), inputs(images), atol=0.01)


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("with_image", [True, False])
def test_the_network_splits_what_encode_has_joined(with_image, frames):
    parts = {"a": spaces.Discrete(5, start=-2), "b": spaces.Box(-1e6, 1e6, (3,)), "c": spaces.MultiDiscrete([2, 3])}
    space = spaces.Dict(parts | ({"d": spaces.Box(0, 255, (5, 5, 1), np.uint8)} if with_image else {}))
    described = of(space).stacked(frames)
    given = batch_space(space, frames) if frames > 1 else space
    given.seed(0)
    observation = given.sample()
    split = make_preprocessing(described.observation, TorsoSettings()).split(
        torch.from_numpy(described.observation.encode(observation)[None])
    )
    assert all(np.array_equal(part[0], observation[key]) for key, part in zip(space, split, strict=True))
    assert Spaces.from_dict(json.loads(json.dumps(described.to_dict()))) == described


def test_what_is_not_numbers_is_left_out_by_name():
    assert spaces_of(Shop()).observation.left_out == ("note",)
    with pytest.raises(UserError, match="no numbers"):
        of(spaces.Text(4))


@pytest.mark.parametrize(
    ("space", "value", "fault"),
    [
        (spaces.Discrete(3), 3, "0 to 2"),
        (spaces.Discrete(3), 1.5, "1.5"),
        (spaces.Box(0, 255, (5, 5), np.uint8), np.full((5, 5), 0.5), "uint8 cannot"),
        (spaces.Box(0, 255, (5, 5), np.uint8), np.full((5, 5), 300), "300"),
        (spaces.Box(0, 1, (4,)), np.zeros(3), r"shape \(3,\)"),
        (spaces.Box(0, 1, (2,)), [0, np.nan], "NaN"),
        (spaces.Box(0, 1, (2,)), None, "is None"),
        (spaces.Dict(a=TWO), {"b": 1}, "no part 'a'"),
    ],
)
def test_a_value_that_its_space_cannot_hold_is_named(space, value, fault):
    with pytest.raises(SpaceError, match=fault):
        of(space).observation.encode(value)


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[1, -1], [0, 0]]),
        spaces.MultiBinary(3),
        spaces.Box(-1, 1, (2,), int),
        spaces.Discrete(3, start=-1),
    ],
)
def test_each_action_has_one_number(space):
    described = of(actions=space).action
    actions = [described.decode(index) for index in range(described.count)]
    assert all(map(space.contains, actions))
    assert described.encode(actions, (len(actions),)).tolist() == list(range(len(actions)))


def test_too_many_combinations_are_refused():
    with pytest.raises(UserError, match="32,768"):
        of(actions=spaces.MultiBinary(1000))


@pytest.mark.parametrize(
    "mask", [[[1, 1], [0, 0], [1, 1]], np.array([1, 1, 0, 0, 1, 1]), np.array([1, 0, 1, 1, 1]), ([1, 0, 1], [1, 1])]
)
def test_a_mask_covers_the_combinations_or_each_choice(mask):
    assert flat_mask(of(actions=spaces.MultiDiscrete([3, 2])), mask).tolist() == [1, 1, 0, 0, 1, 1]
