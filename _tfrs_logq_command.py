"""Starts the command `tfrs-logq` without Keras, which takes seconds to import.

`tfrs_logq/__init__.py` imports Keras so that saved files can name our classes. The command imports
those classes itself when it trains. So this module stands outside the package, and skips that file.
"""

import importlib.util
import sys


def main() -> int:
    spec = importlib.util.find_spec("tfrs_logq")
    assert spec is not None, "The package is installed together with this module."
    sys.modules.setdefault("tfrs_logq", importlib.util.module_from_spec(spec))
    from tfrs_logq import cli

    return cli.main()
