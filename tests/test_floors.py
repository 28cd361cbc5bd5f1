"""CI's run on the oldest versions uses every floor that the package states."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def versions(path, operator):
    found = re.findall(rf"(?m)^\s*([\w-]+){operator}([\d.]+)", (ROOT / path).read_text())
    return {(name, re.sub(r"(\.0)+$", "", version)) for name, version in found}


def test_each_floor_is_pinned():
    floors = versions("setup.cfg", ">=")
    assert ("tensorflow", "2.18") in floors
    assert floors <= versions(".ci/oldest.txt", "==")
