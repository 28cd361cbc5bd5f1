"""Fresh interpreters, under the Keras version of this one."""

import json
import subprocess
import sys
from pathlib import Path


def run_python(*arguments):
    """What the process printed on its last line, read as JSON."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
