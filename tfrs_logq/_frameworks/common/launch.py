"""How each framework runs the kernel."""

from collections.abc import Callable
from typing import Any, TypeAlias

# What a launcher is handed: the module `_core.kernel`, with its functions.
Core: TypeAlias = Any
# The core's records, which `_core/kernel/records.py` defines.
Problem: TypeAlias = Any
Derivative: TypeAlias = Any
Plan: TypeAlias = Any
Solution: TypeAlias = Any

# Chooses the tiles for the device, and runs the core on them.
kernel: Callable[[Core, Problem, Derivative, Plan], Solution]
