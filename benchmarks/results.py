"""Saved figures, one JSON object to a line, and the comparison of two runs."""

import json
import statistics
from collections import Counter, defaultdict
from pathlib import Path

#: Ratios move by about this share from one run of the same code to the next.
NOISE = 0.10


class Recorder:
    """Appends each figure as it is measured, so that a run that is cut short loses nothing."""

    def __init__(self):
        self.start(None, None)

    def start(self, path, suite):
        """Save what follows under this suite's name, or nothing if `path` is None."""
        self.path, self.suite, self.label, self.counts = path, suite, "", Counter()

    def add(self, label, measure, value, higher_is_better, seconds=None):
        """Save a figure. An indented or empty label continues the line before it."""
        if label[:1].strip():
            self.label = label
        else:
            label = f"{self.label} {label.strip()}".strip()
        name = f"{self.suite}: {label} ({measure})"
        self.counts[name] += 1
        if self.counts[name] > 1:
            name += f" #{self.counts[name]}"
        if self.path:
            figure = {"value": float(value), "higher_is_better": higher_is_better}
            with Path(self.path).open("a", encoding="utf-8") as file:
                print(json.dumps({"name": name, **figure, "seconds": seconds}), file=file)


def load(path):
    """Return the measurements of each figure: several, if a suite was run more than once."""
    figures = defaultdict(list)
    for line in map(json.loads, Path(path).read_text(encoding="utf-8").splitlines()):
        figures[line["name"]].append(line)
    return figures


def change(before, after, field, higher_is_better):
    """Return how many times better the median is, and whether it fell by more than noise."""
    old, new = ([max(line[field], 1e-9) for line in lines] for lines in (before, after))
    gain = statistics.median(new) / statistics.median(old)
    gain = gain if higher_is_better else 1 / gain
    # Repeats of the baseline show where a figure is noisier than most.
    return gain, gain < min(1 - NOISE, min(old) / max(old))


def compare_runs(first, second):
    """Print each figure of both runs, and return the names of those that fell."""
    before, after, fallen = load(first), load(second), []
    for name in before | after:
        if name not in before or name not in after:
            print(f"{'new' if name in after else 'gone':>43}  {name}")
            continue
        old, new = before[name], after[name]
        gain, fell = change(old, new, "value", old[0]["higher_is_better"])
        if fell and old[0]["seconds"]:
            # A ratio also falls when only the peer has got faster.
            fell = change(old, new, "seconds", False)[1]
        if fell:
            fallen.append(name)
        values = (statistics.median(line["value"] for line in lines) for lines in (old, new))
        shown = " → ".join(f"{value:9.3g}" for value in values)
        print(f"{shown} {gain:6.2f}× as good {'FELL' if fell else '':>5}  {name}")
    print(f"{len(fallen)} of {len(before.keys() & after.keys())} figures fell by more than noise")
    return fallen
