"""`python -m tfrs_logq` is the command `tfrs-logq`, but imports Keras before it starts."""

import sys

from tfrs_logq import cli

if __name__ == "__main__":
    sys.exit(cli.main())
