"""Plots test NDCG against CPU time: python benchmarks/next_item_plot.py OUT.png LABEL=FILE ...

Each file has the lines of JSON from `next_item.py --curve` or from `rectools_sasrec.py`.
"""

import argparse

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("curves", nargs="+", metavar="LABEL=FILE")
    args = parser.parse_args()

    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, file in (curve.rsplit("=", 1) for curve in args.curves):
        points = pd.read_json(file, lines=True)
        axes.plot(points["seconds"], points["test"], marker=".", label=label)
    axes.set(xscale="log", xlabel="CPU seconds of training", ylabel="test NDCG@10")
    axes.set_xticks([30, 60, 120, 300, 600, 1200])
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(args.output, dpi=110)


if __name__ == "__main__":
    main()
