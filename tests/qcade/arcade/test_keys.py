"""Keys become the action that a player means."""

import pytest

from qcade.arcade.keys import Keymap

PONG = ["noop", "fire", "right", "left", "rightfire", "leftfire"]
JOYSTICK = ["noop", "fire", "up", "right", "left", "down", "upright", "upleft", "upfire", "uprightfire"]
TAXI = ["south", "north", "east", "west", "pick up", "drop off"]
LANDER = ["none", "left engine", "main engine", "right engine"]


@pytest.mark.parametrize(
    ("names", "keys", "meant"),
    [
        (PONG, [], "noop"),
        (PONG, ["up"], "right"),
        (PONG, ["s", "space"], "leftfire"),
        (JOYSTICK, ["up", "right", "space", "x"], "uprightfire"),
        (JOYSTICK, ["w", "a"], "upleft"),
        (JOYSTICK, ["down"], "down"),
        (LANDER, ["up"], "main engine"),
        (TAXI, ["up"], "north"),
        (TAXI, ["5"], "pick up"),
        (TAXI, ["x"], None),
        ([f"action {n}" for n in range(12)], ["0"], "action 9"),
    ],
)
def test_keys(names, keys, meant):
    assert Keymap(names).action(keys) == (meant and names.index(meant))


def test_an_illegal_action_is_never_taken():
    keymap, mask = Keymap(TAXI), [1, 0, 1, 1, 0, 0]
    assert [keymap.action([key], mask) for key in ("up", "5", "down")] == [None, None, 0]


def test_the_legend_names_the_actions_without_an_arrow():
    assert Keymap(TAXI).legend() == [("arrows or WASD", "move"), ("5", "pick up"), ("6", "drop off")]
