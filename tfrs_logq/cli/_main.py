"""Picks the subcommand, and turns each error and warning into one line."""

import argparse
import os
import re
import sys
import warnings
import zipfile
from collections.abc import Sequence
from typing import Any, NoReturn

from tfrs_logq._version import __version__
from tfrs_logq.cli import _fit, _recommend

_COMMANDS = {"fit": _fit, "recommend": _recommend}
_EXPECTED = (ValueError, OSError, ImportError, MemoryError, zipfile.BadZipFile)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or with the process's, and returns its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    parser = _Parser(prog="tfrs-logq", description="From a log to each user's next items.")
    parser.add_argument("--version", action="version", version=__version__)
    commands, parsers = parser.add_subparsers(dest="command", required=True), {}
    for name, module in _COMMANDS.items():
        parsers[name] = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_to(parsers[name])
    # In two steps, since argparse otherwise takes no item ids after a flag.
    is_named = bool(arguments) and arguments[0] in parsers
    name = arguments[0] if is_named else parser.parse_args(arguments).command
    options = parsers[name].parse_intermixed_args(arguments[1:])
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _COMMANDS[name].run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        _say("error", "The run was interrupted.")
        return 130
    except _EXPECTED as error:
        _say("error", str(error) or type(error).__name__)
        return 1
    return 0


def _show_warning(message: object, *details: Any, **more: Any) -> None:
    _say("warning", str(message))


def _say(kind: str, text: str) -> None:
    print(f"{kind}:", re.sub(r"\s*[\r\n]\s*", " ", text.strip()), file=sys.stderr)
