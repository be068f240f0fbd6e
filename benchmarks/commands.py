"""Times whole commands, start-up included, as a user waits for them."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Seconds(NamedTuple):
    wall: float
    cpu: float


def python(*arguments):
    began, cpu_before = time.monotonic(), sum(os.times()[2:4])
    if status := subprocess.call([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL):
        sys.exit(status)  # it has said why
    return Seconds(round(time.monotonic() - began, 1), round(sum(os.times()[2:4]) - cpu_before, 1))


def command(*arguments):
    return python("-m", "qcade", *arguments)
