"""`python -m tfrs_logq` is the command `tfrs-logq`."""

import sys

from tfrs_logq import cli

if __name__ == "__main__":
    sys.exit(cli.main())
