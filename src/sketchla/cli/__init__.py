"""The `sketchla` command."""

import gc
import io
import signal
import sys
from typing import Any, NoReturn

import click
import numpy as np

from sketchla import __version__
from sketchla.cli.columns import columns
from sketchla.cli.demo import demo
from sketchla.cli.lowrank import pca, svd
from sketchla.cli.lstsq import lstsq
from sketchla.cli.matmul import matmul
from sketchla.cli.report import warn
from sketchla.cli.subspace import leverage, sample, sketch
from sketchla.tables.wording import in_shell

__all__ = ["main"]

_REFUSALS = (ValueError, TypeError, MemoryError, ModuleNotFoundError, np.linalg.LinAlgError)


def _fail(message: str, status: int = 1) -> NoReturn:
    warn(message)
    sys.exit(status)


class _OneLineErrors(click.Group):
    """Reports every refusal as one line on standard error."""

    def main(self, *args: Any, **options: Any) -> Any:
        # Redirected output on Windows has a legacy encoding, which lacks most letters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # A process of its own keeps its modules to the end. Searching them for garbage takes 60 ms.
        if not args and "args" not in options:
            gc.freeze()
        # Treating `kill` as Ctrl-C removes the temporary files, which can be very large.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        wording = in_shell.set(True)
        try:
            return super().main(*args, **{**options, "standalone_mode": False})
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.UsageError as error:
            command = error.ctx.command_path if error.ctx else "sketchla"
            _fail(f"{error.format_message().rstrip('.')}; see {command} --help", error.exit_code)
        except click.Abort:
            _fail("interrupted", 130)
        except OSError as error:
            cause = error.strerror or str(error)
            _fail(f"{error.filename}: {cause}" if error.filename else cause)
        except _REFUSALS as error:
            _fail(str(error) or "out of memory")
        finally:
            in_shell.reset(wording)
            signal.signal(signal.SIGTERM, before)


@click.group(
    "sketchla",
    cls=_OneLineErrors,
    commands=[columns, demo, leverage, lstsq, matmul, pca, sample, sketch, svd],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="sketchla", message="%(prog)s %(version)s")
def main() -> None:
    """Randomized linear algebra on files.

    Reads .npy, sparse .npz, Matrix Market, CSV, TSV and Parquet, gzipped or not.

    \b
    Examples:
      sketchla demo
      sketchla lstsq sales.csv --target price --features area,age --categorical city
      sketchla pca cells.npz -k 20 --scores scores.npy --plot pca.png
    """
