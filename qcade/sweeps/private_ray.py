"""Starts a Ray for one sweep alone, which listens only on loopback, behind a token, and contacts no other host.

The guards change Ray and the environment variables for good, so they run in a process that the sweep starts for them.
"""

import importlib.metadata
import logging
import os
import secrets
import sys
from typing import Any

from qcade.sweeps.shares import Resources
from qcade_core.errors import UserError, missing_extra

CHECKED_RELEASE = "2.61"  # of Ray; read its source for new probes before raising this and pyproject.toml's bound
OBJECT_STORE_BYTES = 100_000_000  # results travel through files, so Ray's own store stays all but empty


def start_private_ray(machine: Resources) -> None:
    """Starts a private Ray with this machine's cores and GPUs, and connects to it."""
    install_guards()
    import ray

    ray.init("local", **node_options(machine), log_to_driver=False, logging_level=logging.ERROR)


def require_checked_release() -> None:
    """Raises UserError unless the installed Ray is the release that the guards are known to work on."""
    version = importlib.metadata.version("ray")
    if not version.startswith(f"{CHECKED_RELEASE}."):
        raise missing_extra("cluster", f"Ray {version} is not known to stay private, so --ray local")


def install_guards() -> None:
    """Makes every Ray node private that this process starts with `node_options`. Raises if that is not certain."""
    require_checked_release()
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
    from ray._private.node import Node

    # With dashboard and statistics off, Ray's API server still asks cloud metadata addresses where it runs.
    # No setting stops that, and tasks don't need the server.
    del Node.start_api_server  # raises if Ray has renamed it
    Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]


def node_options(machine: Resources) -> dict[str, Any]:
    """Returns the options for `ray.init` that a private node needs."""
    return {
        "num_cpus": machine.cores,
        "num_gpus": int(machine.gpus),
        "resources": {"TPU": 0},  # a detected one would be looked up in cloud metadata too
        "object_store_memory": OBJECT_STORE_BYTES,
        "include_dashboard": False,
    }
