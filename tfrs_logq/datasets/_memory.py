"""How large a result may be."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def largest_result() -> int:
    """Half of the memory, in bytes, since a framework copies the arrays that it is given.

    Linux grants more than it has and kills the process later. Windows raises `MemoryError` itself.
    """
    if sys.platform == "win32":
        return sys.maxsize
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # The file is absent, or says "max".
        memory = min(memory, int(_CONTAINER_LIMIT.read_text()))
    return memory // 2
