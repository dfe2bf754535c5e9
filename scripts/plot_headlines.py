"""Draws docs/speed.svg from the README's table of speed-ups. Needs matplotlib."""

import io
import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from cutlass_ops.cli import outputs

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    rows = re.findall(r"^\| (.+) \| (.+) \| ([\d.]+)x \|$", (ROOT / "README.md").read_text(), re.MULTILINE)[::-1]
    labels, speedups = [f"{work} ({peer})" for work, peer, _ in rows], [float(speedup) for *_, speedup in rows]
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(8.5, 3.1), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(labels, speedups, color=["#2a6fb0" if speedup >= 1 else "#c0392b" for speedup in speedups])
    axes.bar_label(bars, [f"{speedup}x" for *_, speedup in rows], padding=6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="speed-up over the peer, on an H100", xlim=(0, 1.12 * max(speedups)))
    axes.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    outputs.write(ROOT / "docs/speed.svg", picture.getvalue())
