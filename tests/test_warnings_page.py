"""The troubleshooting page quotes each warning that the package gives."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
QUOTES = re.findall(r'(?m)^\| "(.+?)" \|', (ROOT / "docs" / "troubleshooting.md").read_text())
NODES = [
    node
    for path in (ROOT / "tfrs_logq").rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
]


def test_each_quote_is_from_a_message():
    texts = [node.value for node in NODES if isinstance(node, ast.Constant)]
    assert [q for q in QUOTES if not any(q in str(text) for text in texts)] == []


def test_there_is_a_quote_for_each_warning():
    calls = [node for node in NODES if getattr(getattr(node, "func", None), "attr", "") == "warn"]
    # One of them is in `WarnOnce`, and only passes the others' messages on.
    assert len(QUOTES) == len(calls) - 1
