"""A Ray for one sweep alone: it listens on loopback behind a token, and contacts nobody."""

import contextlib
import importlib.metadata
import logging
import os
import secrets
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

from qcade.sweep.shares import Resources
from qcade_core.errors import UserError, missing_extra

CHECKED_RELEASE = "2.61"  # of Ray; read its source for new probes before raising this and pyproject.toml's bound
OBJECT_STORE_BYTES = 100_000_000  # results travel through files, so Ray's own store stays all but empty


def start_private_ray(machine: Resources) -> None:
    with guards():
        import ray

        ray.init("local", **node_options(machine), log_to_driver=False, logging_level=logging.ERROR)


@contextlib.contextmanager
def guards() -> Iterator[None]:
    """Ray nodes started within, with `node_options`, are private. Where that is not certain, it raises UserError."""
    if not (version := importlib.metadata.version("ray")).startswith(f"{CHECKED_RELEASE}."):
        raise missing_extra("cluster", f"Ray {version} is not known to stay private, so --ray local")
    if "ray" in sys.modules:  # it has read the settings below already
        raise UserError("Ray was imported too early to keep it private. Import it later in your module, or drop --ray.")
    for name in list(os.environ):  # settings for another cluster may name its servers
        if name.startswith(("RAY_", "TPU_")) and name != "RAY_TMPDIR":
            del os.environ[name]
    os.environ |= {
        # Despite its name, this acts everywhere: the node's address is loopback, and is not probed for.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        # Loopback is open to the machine's other users.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    # With dashboard and statistics off, Ray's API server still asks cloud metadata addresses where it runs.
    # No setting stops that, and tasks don't need the server. Should the name be gone, `patch` raises.
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


def node_options(machine: Resources) -> dict[str, Any]:
    return {
        "num_cpus": machine.cores,
        "num_gpus": int(machine.gpus),
        "resources": {"TPU": 0},  # a detected one would be looked up in cloud metadata too
        "object_store_memory": OBJECT_STORE_BYTES,
        "include_dashboard": False,
    }
