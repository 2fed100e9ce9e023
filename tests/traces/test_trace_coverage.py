"""The stated probability, measured. SKETCHLA_CASES=200 gives the figures of docs/traces.md."""

import os

import numpy as np
import pytest
from scipy import stats
from trace_cases import FUNCTIONS, SPECTRA, Plain, sampled, with_spectrum

from sketchla.traces import error_bar

SEEDS = int(os.environ.get("SKETCHLA_CASES", 2))
FALSE_ALARM = 1e-4


def most_misses(seeds):
    return stats.binom.isf(FALSE_ALARM, seeds, 0.05)


def misses(A, function, true, seeds, rtol):
    """Count the seeds that miss rtol, and those that miss their own error bar."""
    found = [sampled(A, function, seed, rtol=rtol) for seed in range(seeds)]
    assert all(not t.exact and t.error <= rtol * abs(t.value) * (1 + 1e-9) for t in found)
    errors = np.array([abs(t.value - true) for t in found])
    return (errors > rtol * abs(true)).sum(), (errors > [t.error for t in found]).sum()


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_rtol_holds_as_often_as_stated(spectrum, function):
    values = SPECTRA[spectrum](64 if spectrum == "condition 1e8" else 200)
    rtol = 0.003 if spectrum == "flat" else 0.02
    true = FUNCTIONS[function](values).sum()
    counts = misses(Plain(with_spectrum(values)), function, true, SEEDS, rtol)
    print(f"{spectrum}, {function}: misses of rtol and of the error bar in {SEEDS}:", *counts)
    assert max(counts) <= max(1, most_misses(SEEDS) - (SEEDS == 2))


@pytest.mark.parametrize("function", ["inverse", "log"])
@pytest.mark.parametrize("spectrum", ["flat", "decaying", "spiked"])
def test_it_holds_with_the_moments_of_a_stored_matrix(spectrum, function):
    values = SPECTRA[spectrum](200)
    rtol = 1e-4 if spectrum == "flat" else 0.02
    counts = misses(with_spectrum(values), function, FUNCTIONS[function](values).sum(), SEEDS, rtol)
    print(f"stored {spectrum}, {function}: misses in {SEEDS}:", *counts)
    assert max(counts) <= max(1, most_misses(SEEDS) - (SEEDS == 2))


@pytest.mark.parametrize("is_narrowed", [False, True])
def test_the_bar_covers_the_most_skewed_forms_and_a_narrower_one_would_not(
    is_narrowed, monkeypatch
):
    if is_narrowed:
        monkeypatch.setattr(error_bar, "_quantile", lambda *_: 1.96)
    values, seeds = np.r_[10.0, np.ones(99)], 600
    counts = misses(Plain(with_spectrum(values)), None, values.sum(), seeds, rtol=0.5)
    assert (counts[1] > most_misses(seeds)) == is_narrowed
