"""Draw docs/speed.png from the first table of docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parent.parent / "docs"

table = re.search(r"^\|.*?\n\n", (DOCS / "benchmarks.md").read_text(encoding="utf-8"), re.M | re.S)
heads, _, *rows = (
    [c.strip() for c in line.split("|")[1:-1]] for line in table[0].strip().split("\n")
)

figure, axes = plt.subplots(figsize=(8, 3.6), layout="constrained")
for column, name in enumerate(heads[1:-1], 1):
    times = [np.nan if row[column] == "-" else float(row[column].replace(",", "")) for row in rows]
    axes.plot(times, "o-", label=name, lw=2.5 if name == "kalmite" else 1.2, ms=4)
axes.set_xticks(range(len(rows)), [row[0] for row in rows], rotation=40, ha="right")
axes.set(yscale="log", ylabel="ns a step (lower is better)", xlabel="model, states and components")
axes.spines[["top", "right"]].set_visible(False)
axes.grid(axis="y", color="0.9")
axes.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
figure.savefig(DOCS / "speed.png", dpi=110)
