"""Timing, and the printing of each ratio beside its target."""

import os
import statistics
import subprocess
import sys
import time
import tracemalloc

import numpy as np
from results import Recorder

RECORDER = Recorder()


def best(function, repeats=3, pause_from=0.005):
    """Return the least time of a few calls, in seconds; with pauses, unless a call is brief."""
    times = []
    time.sleep(0.15)
    for _ in range(repeats):
        if times and times[0] > pause_from:
            time.sleep(0.15)  # lets the BLAS threads of the call before stop spinning
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_megabytes(function):
    """Return the most that Python and NumPy allocate at once during a call."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def in_new_process(script, **environment):
    """Run a script that prints numbers, and return them."""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    return [float(word) for word in done.stdout.split()]


def verdict(value, target, at_most=False):
    if target is None:
        return ""
    met = value <= target if at_most else value >= target
    return f"target {'≤' if at_most else '≥'} {target:g}: {'met' if met else 'MISSED'}"


def compare(label, ours, peer_name, peer, target=None, note=""):
    """Print one line, and return how many times faster sketchla is."""
    print(
        f"{label:<46} {ours:9.4f} s  {peer_name:<14} {peer:9.4f} s {peer / ours:7.2f}×  "
        f"{verdict(peer / ours, target)} {note}",
        flush=True,
    )
    RECORDER.add(label, f"× {peer_name}", peer / ours, True, ours)
    return peer / ours


def figure(label, value, unit, target=None, at_most=False, note=""):
    """Print one figure. Runs are compared by label, so anything else measured goes in `note`."""
    print(f"{label:<46} {value:9.3g} {unit}  {verdict(value, target, at_most)} {note}", flush=True)
    RECORDER.add(label, unit, value, not at_most)


def mean(label, ratios, target):
    figure(f"{label}, geometric mean", statistics.geometric_mean(ratios), "×", target)


def conditioned(m, n, cond, rng):
    """A Gaussian matrix times one with random singular vectors and log-spaced singular values."""
    u, v = (np.linalg.qr(rng.standard_normal((n, n)))[0] for _ in range(2))
    return rng.standard_normal((m, n)) @ ((u * np.geomspace(1, 1 / cond, n)) @ v)


def regression(m, n, cond, rng):
    """Such a matrix, and b = Ax plus noise of a tenth of its size."""
    A = conditioned(m, n, cond, rng)
    b = A @ rng.standard_normal(n)
    return A, b + 0.1 * b.std() * rng.standard_normal(m)


def orders(A):
    yield "C", A
    yield "F", np.asfortranarray(A)
