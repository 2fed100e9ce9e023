"""The targets for files, Dask and start-up. Each function is one suite."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import best, compare, figure, in_new_process

import sketchla as sla

RNG = np.random.default_rng(0)


def dask():
    """A stack of .npy files as one Dask array, on the threaded scheduler."""
    import dask.array as da

    with tempfile.TemporaryDirectory() as folder:
        da.to_npy_stack(
            folder, da.random.default_rng(0).normal(size=(2_000_000, 100), chunks=(100_000, 100))
        )
        A, b = da.from_npy_stack(folder), da.from_array(RNG.standard_normal(2_000_000), 100_000)
        ours, peer = best(lambda: sla.lstsq(A, b)), best(lambda: da.linalg.lstsq(A, b)[0].compute())
        compare("lstsq, Dask 2,000,000×100", ours, "Dask", peer, 10)


def files():
    """Peak resident memory for a .npy file of 100 columns. It needs 8 GB of disk, and Linux."""
    block = RNG.standard_normal((100_000, 100))
    with tempfile.TemporaryDirectory() as folder:
        for rows in (1_000_000, 10_000_000):
            a, b = Path(folder, "a.npy"), Path(folder, "b.npy")
            np.save(b, RNG.standard_normal(rows))
            with a.open("wb") as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": (rows, 100)}
                np.lib.format.write_array_header_1_0(file, header)
                for _ in range(rows // len(block)):
                    block.tofile(file)
            script = (
                "import re, time, sketchla; start = time.perf_counter();"
                f"fit = sketchla.lstsq({str(a)!r}, {str(b)!r});"
                "peak = re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1];"
                "print(time.perf_counter() - start, fit.passes, peak)"
            )
            in_new_process(script)
            seconds, passes, peak = in_new_process(script)
            label = f"lstsq, {rows * 8e-7:g} GB file"
            figure(label, peak * 1024 / 1e6, "MB resident", 600, at_most=True)
            figure("", seconds, "s", at_most=True, note=f"({passes:.0f} passes)")


def commands():
    """Each command in a new process, beside a script that does the same job."""
    import pandas as pd

    def timed(*arguments):
        command = [sys.executable, *arguments]
        return best(lambda: subprocess.run(command, cwd=folder, capture_output=True, check=True))

    load = "import numpy as np; A, b = np.load('A.npy'), np.load('b.npy');"
    table = "import numpy as np, pandas as pd; t = pd.read_csv('t.csv'); b = t.pop('y');"
    fit = "np.linalg.lstsq(np.column_stack([t, np.ones(len(t))]), b)"
    jobs = {
        "lstsq A.npy b.npy -o x.npy": load + "np.save('x', np.linalg.lstsq(A, b)[0])",
        "leverage A.npy -o x.npy": load + "np.save('x', (np.linalg.qr(A)[0] ** 2).sum(axis=1))",
        "matmul A.npy A.npy --transpose-a --rtol 0.05 -o x.npy": load + "np.save('x', A.T @ A)",
        "sketch A.npy --kind countsketch --rows 50 -o x.npy": load + "from scipy import linalg;"
        "np.save('x', linalg.clarkson_woodruff_transform(A, 50))",
        "lstsq t.csv --target y": table + fit,
    }
    for m, n in [(100, 5), (1_000_000, 80)]:
        with tempfile.TemporaryDirectory() as folder:
            A, b = RNG.standard_normal((m, n)), RNG.standard_normal(m)
            np.save(Path(folder, "A"), A)
            np.save(Path(folder, "b"), b)
            frame = pd.DataFrame(A[:, :15].round(4)).add_prefix("x").assign(y=b.round(4))
            frame.to_csv(Path(folder, "t.csv"), index=False)
            for command, script in jobs.items():
                ours, peer = timed("-m", "sketchla", *command.split()), timed("-c", script)
                compare(f"{' '.join(command.split()[:2])}, {m:,} rows", ours, "script", peer)


def startup():
    """Import, and the extra time of the first large call in a process."""
    script = (
        "import time, scipy.linalg, scipy.sparse; start = time.perf_counter();"
        "import sketchla; print(time.perf_counter() - start)"
    )
    figure("import", min(in_new_process(script)[0] for _ in range(3)), "s", 0.1, at_most=True)
    for columns, call in [
        (50, "lstsq(A, b)"),
        (50, "lstsq(A.copy('F'), b, method='sketch')"),
        (50, "gram(A, samples=99)"),
        (600, "gram(A, rtol=0.005)"),
    ]:
        script = (
            "import timeit, numpy as np, sketchla as sla; "
            f"A = np.random.rand(100_000, {columns}); b = A[:, 0] ** 2;"
            f"first, second = timeit.repeat(lambda: sla.{call}, number=1, repeat=2);"
            "print(first - second)"
        )
        with tempfile.TemporaryDirectory() as cache:
            ever, *later = (in_new_process(script, NUMBA_CACHE_DIR=cache)[0] for _ in range(4))
        figure(f"first ever {call}", ever, "s", 5, at_most=True)
        figure("  in a later process", min(later), "s", 0.7, at_most=True)
