import sys

from qcade.cli import main

sys.exit(main())
