"""`python train.py --env Pong` is `qcade train --env Pong`."""

import sys

from qcade.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
