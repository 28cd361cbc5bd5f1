"""The command `tfrs-logq`, which turns flags into calls of the library."""

from tfrs_logq.cli._main import main

__all__ = ["main"]
