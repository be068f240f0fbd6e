"""What may be shared of a user's arguments."""

from pathlib import Path

import pytest

from qcade_core.redaction import HIDDEN, redact, redact_location, redact_settings, redacted_pairs, without_home


@pytest.mark.parametrize(
    ("arguments", "secret"),
    [
        ({"token": "abc123"}, "abc123"),
        ({"apiKey": "swordfish"}, "swordfish"),
        ({"DB_PASSWORD": "swordfish"}, "swordfish"),
        ({"pin": 4821}, "4821"),
        ({"customer": 4111111111111111}, "4111"),
        ({"jwt": "abcdef"}, "abcdef"),
        ({"x": "shadow"}, "shadow"),
        ({"mode": "hunter2"}, "hunter2"),
        ({"data": "postgres://ann:swordfish@db/shop"}, "swordfish"),
        ({"data": "https://example.org/hook/swordfish"}, "swordfish"),
        ({"data": "ann:swordfish@db"}, "swordfish"),
        ({"db": {"port": 5, "options": [{"password": "swordfish"}]}}, "swordfish"),
        ({"quota": {"Zq81kLmN0pQr": 5}}, "Zq81"),
        ({"command": ["sim", "--password", "swordfish"]}, "swordfish"),
        ({"price_file": "/home/ann/prices.csv"}, "ann"),
        ({"price_file": "C:\\Users\\ann\\prices.csv"}, "ann"),
        ({"price_file": Path("/home/ann")}, "ann"),
    ],
)
def test_secrets_are_hidden(arguments, secret):
    text = ", ".join(redacted_pairs(arguments))
    assert secret not in text and HIDDEN in text


def test_ordinary_arguments_stay():
    arguments = {
        "is_slippery": False,
        "fickle_passenger": True,
        "has_key": True,
        "num_keys": 3,
        "max_tokens": 100,
        "demand": 1.23456789012,
        "budget": 10**12,
        "walls": [(0, 1), (2, None)],
    }
    assert redact(arguments) == arguments
    assert redact({"map_name": "8x8", "mode": "hard"}, show=["mode"]) == {"map_name": HIDDEN, "mode": "hard"}


def test_locations_lose_their_folders():
    for text in ("/home/ann/shop.py:Shop", "C:\\Users\\ann\\shop.py:Shop", "~ann/shop.py:Shop", "shop.py:Shop"):
        assert redact_location(text) == "shop.py:Shop"
    assert redact_location("ALE/Pong-v5") == "ALE/Pong-v5"
    assert redact_location("s3://ann:swordfish@bucket") == HIDDEN


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("/home/ann/mine.py:Feed", "mine.py:Feed"),
        ("C:\\Users\\ann\\mine.py:Feed('https://a:b@c', pin=1234)", f"mine.py:Feed({HIDDEN})"),
    ],
)
def test_a_wrappers_arguments_are_redacted_too(typed, shown):
    assert redact_settings({"wrapper": [typed], "label": "/a/b"}) == {"wrapper": [shown], "label": "/a/b"}


def test_a_path_under_home_still_leads_there(tmp_path, monkeypatch):
    (home := tmp_path / "ann").mkdir()
    monkeypatch.setattr(Path, "home", lambda: home)
    monkeypatch.chdir(tmp_path)
    assert Path(without_home(home / "runs/a")) == Path(without_home(Path("ann/runs/a"))) == Path("~/runs/a")
    assert without_home(tmp_path / "elsewhere") == str(tmp_path / "elsewhere")
    monkeypatch.chdir(home)
    assert Path(without_home(home / "runs/a")) == Path("runs/a")
