"""Peak memory of a piece of work, as Linux reports it."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def in_fresh_process(function: Callable[..., str], *arguments: object) -> str:
    """Memory that earlier work freed would otherwise be reused unseen."""
    # Unlike a `multiprocessing.Pool`, it raises if the process is killed for its memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def peak_rise() -> Callable[[], float]:
    """Returns a function that gives the peak since now, in MiB above what is in use now."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _peak()
    return lambda: _peak() - before


def _peak() -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10
