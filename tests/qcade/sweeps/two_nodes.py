"""Runs `qcade sweep ARGUMENTS --ray ADDRESS` on two Ray nodes of one core each, under the guards of `--ray local`.

A file named "kill" ends the second node without warning.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from qcade.sweeps.private_ray import install_guards, node_options
from qcade.sweeps.shares import Resources

# Ray would take half a minute to believe that a node is dead.
IMPATIENT = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}

with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a short path, for Ray's sockets
    os.environ["RAY_TMPDIR"] = folder  # so that `--ray auto` elsewhere never finds this cluster
    install_guards()
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    cluster.add_node(**node_options(Resources(1, 0, 0)), _system_config=IMPATIENT)
    second = cluster.add_node(**node_options(Resources(1, 0, 0)))
    sweep = subprocess.Popen([sys.executable, "-P", "-m", "qcade", "sweep", *sys.argv[1:], "--ray", cluster.address])
    while sweep.poll() is None and not Path("kill").exists():
        time.sleep(0.05)
    cluster.remove_node(second, allow_graceful=False)
    Path("killed").touch()
    status = sweep.wait()
    cluster.shutdown()
sys.exit(status)
