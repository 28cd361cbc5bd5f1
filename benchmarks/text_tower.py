"""A step that fine-tunes a text encoder: KERAS_BACKEND=torch python benchmarks/text_tower.py CSV

It runs the tower of docs/new-items.md, plain and in checkpointed chunks, each in a new process.
"""

import argparse
import re
import time
from pathlib import Path
from typing import Any

import pandas as pd
import process_memory
import torch

from tfrs_logq import layers

PAGE = Path(__file__).parents[1] / "docs" / "new-items.md"


def measure(name: str, titles: list[str], chunk: int | None) -> str:
    """The rise of the peak memory in MiB, and the CPU seconds of the second step."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE.read_text())
    page: dict[str, Any] = {}
    exec(next(block for block in blocks if "class TextTower" in block), page)
    tower = page["TextTower"](name, titles, chunk)
    softmax = layers.SampledSoftmax(tower, None, temperature=0.1)
    optimizer = torch.optim.AdamW(tower.parameters(), 2e-5)
    queries = torch.nn.functional.normalize(
        torch.randn(len(titles), tower.encoder.config.hidden_size)
    )
    rise = process_memory.peak_rise()
    for _ in range(2):
        start = time.process_time()
        optimizer.zero_grad()
        softmax(queries, torch.arange(len(titles))).backward()
        optimizer.step()
    return f"| {chunk or 'plain'} | {rise():,.0f} MiB | {time.process_time() - start:.1f} s |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a CSV file with a column `title`")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--batch-size", type=int, default=512, help="distinct items")
    args = parser.parse_args()

    titles = pd.read_csv(args.file, dtype=str, keep_default_na=False)["title"][: args.batch_size]
    for chunk in (None, 32):
        print(process_memory.in_fresh_process(measure, args.model, titles.tolist(), chunk))


if __name__ == "__main__":
    main()
