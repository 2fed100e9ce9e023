import runpy
from pathlib import Path

import pytest

results = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "results.py"))


def save(path, *runs):
    """Each run is our seconds, the peer's seconds and the megabytes used."""
    recorder = results["Recorder"]()
    for ours, peer, megabytes in runs:
        recorder.start(path, "dense")
        recorder.add("lstsq", "× NumPy", peer / ours, True, ours)
        recorder.add("", "MB", megabytes, False)
    return path


@pytest.mark.parametrize(
    ("before", "after", "fallen"),
    [
        ([(1, 10, 50)], (1.05, 10, 52), []),
        ([(1, 10, 50)], (0.5, 10, 20), []),
        ([(1, 10, 50)], (1.3, 10, 50), ["dense: lstsq (× NumPy)"]),
        ([(1, 10, 50)], (1, 10, 70), ["dense: lstsq (MB)"]),
        # Only the peer got faster; then the whole machine got slower.
        ([(1, 10, 50)], (1, 5, 50), []),
        ([(1, 10, 50)], (2, 20, 50), []),
        # The baseline itself moves by more than this.
        ([(0.8, 10, 50), (1, 10, 50), (1.2, 10, 50)], (1.3, 10, 50), []),
    ],
)
def test_only_a_fall_beyond_noise_is_flagged(tmp_path, before, after, fallen):
    paths = save(tmp_path / "before", *before), save(tmp_path / "after", after)
    assert results["compare_runs"](*paths) == fallen
