"""The table of commands, and the translation of exceptions to messages and exit codes."""

import gc
import io
import signal
import sys
import warnings

import typer

from ...data.common.atomic_io import DISK_FULL_ERRNOS
from ...data.common.errors import DiskFullError, InputError
from .compare_command import compare_table
from .data_commands import init_spec, inspect_data
from .options import EXIT_FAILURE, EXIT_INVALID_INPUT
from .store_commands import (
    clean_store,
    explain_models,
    predict_images,
    print_status,
    rebuild_report,
)
from .sweep_commands import plan_sweep, run_demo, run_sweep, submit_sweep

_COMMANDS = (
    ("demo", run_demo, "--out demo"),
    ("init", init_spec, "ham10000 > sweep.yaml"),
    ("inspect", inspect_data, "ham10000 --sheet samples.png"),
    ("plan", plan_sweep, "sweep.yaml --set seeds=12"),
    ("run", run_sweep, "sweep.yaml --out runs/first --set train.epochs=5"),
    ("submit", submit_sweep, "sweep.yaml --out runs/first --nodes 2 --gpus 4"),
    ("status", print_status, "runs/first"),
    ("report", rebuild_report, "runs/first"),
    ("compare", compare_table, "scores.csv --baseline resnet --margin 0.01"),
    ("explain", explain_models, "runs/first"),
    ("predict", predict_images, "runs/first new-images --arm seg-first"),
    ("clean", clean_store, "runs/first --yes"),
)
"""The name, function and example arguments of each command, in the order of `--help`."""
_INTERRUPT_EXIT_CODES = (128 + signal.SIGINT, 128 + signal.SIGTERM)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    # At the default threshold, the garbage collector repeatedly traverses torch during its import.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # The image readers enforce their own size limit, which is higher than Pillow's.
    warnings.filterwarnings("ignore", "Image size .* could be decompression bomb")
    app = _create_app()
    try:
        app()
    except (InputError, DiskFullError, ChildProcessError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(EXIT_INVALID_INPUT if isinstance(error, InputError) else EXIT_FAILURE)
    except OSError as error:
        if error.filename is None:
            raise
        print(f"Error: {error.filename}: {error.strerror}.", file=sys.stderr)
        sys.exit(EXIT_FAILURE if error.errno in DISK_FULL_ERRNOS else EXIT_INVALID_INPUT)
    except SystemExit as error:
        if error.code in _INTERRUPT_EXIT_CODES:
            print("Interrupted. The same command resumes from here.", file=sys.stderr)
        raise


def _create_app() -> typer.Typer:
    app = typer.Typer(
        help="Find the order in which to train segmentation and classification on one backbone, "
        "and test whether the difference is real.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name, function, arguments in _COMMANDS:
        app.command(name, epilog=f"Example: stagesweep {name} {arguments}")(function)
    return app
