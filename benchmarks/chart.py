"""Draw docs/speed.png from the first table of docs/benchmarks.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"
SKIPPED = ("worst shape", "Dask", "within 50%", "textbook", "leverage, large", "of noise")

table = (DOCS / "benchmarks.md").read_text(encoding="utf-8").split("|---|---|---|---|---|---|\n")[1]
lines = table.split("\n\n")[0].replace("`", "").replace("*", "").splitlines()
rows = [line.split("|")[1:5] for line in lines if not any(word in line for word in SKIPPED)]

figure = Figure(figsize=(8, 4.6), layout="constrained")
ax = figure.subplots()
for column, offset, colour, label in [
    (2, -0.2, "#1f6fb2", "C order or sparse"),
    (3, 0.2, "#9cc3e4", "F order"),
]:
    shown = [(i + offset, float(row[column])) for i, row in enumerate(rows) if row[column].strip()]
    bars = ax.barh(*zip(*shown, strict=True), height=0.4, color=colour, label=label)
    ax.bar_label(bars, fmt="%g×", padding=2, fontsize=8)
ax.set_yticks(range(len(rows)), [f"{row[0].strip()} / {row[1].strip()}" for row in rows])
ax.axvline(1, color="0.3", linewidth=0.8)
ax.set(xlabel="times faster than the peer, on two cores", xmargin=0.13)
ax.invert_yaxis()
ax.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside upper right", ncols=2, frameon=False)
figure.savefig(DOCS / "speed.png", dpi=110)
