"""The commands on an existing store: `status`, `report`, `explain`, `predict` and `clean`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

from .options import JsonOption, StoreArgument, TrustCodeOption


def print_status(directory: StoreArgument, as_json: JsonOption = False) -> None:
    """List done, running, failed, blocked and waiting stages."""
    from ..api.status import status
    from .views.status import format_status, format_status_json

    sweep_status = status(directory)
    print(format_status_json(sweep_status) if as_json else format_status(sweep_status))


def rebuild_report(directory: StoreArgument) -> None:
    """Rebuild the report, from a copied or unfinished store too."""
    from ...analysis.answer import build_sweep_answer
    from ...analysis.report import write_report
    from ...analysis.results import Results
    from ...analysis.terminal import create_console, print_answer

    results = Results.read(directory)
    path = write_report(results)
    # Scripts read the path from stdout.
    print_answer(build_sweep_answer(results), create_console(stderr=True))
    print(path)


def explain_models(
    directory: StoreArgument,
    data: Annotated[Path | None, Option(metavar="PATH", help="New path of moved data.")] = None,
    trust_code: TrustCodeOption = False,
) -> None:
    """Add the worst cases, Grad-CAM, t-SNE and centroid figures to the report."""
    from ...analysis.report.document import IMAGES_PAGE
    from ...models.kernels import retain_freed_memory
    from ..api.explain import explain

    retain_freed_memory()
    report_path = explain(directory, data, trust_code=trust_code)
    print(report_path)
    images_path = report_path.with_name(IMAGES_PAGE)
    print(f"The figures with patients' images: {images_path}", file=sys.stderr)


def predict_images(
    directory: StoreArgument,
    images: Annotated[Path, Argument(help="An image, or a directory of images.")],
    arm: Annotated[str | None, Option(metavar="NAME", help="The arm whose models to use.")] = None,
    seed: Annotated[int | None, Option(help="Use one seed, not the mean of all.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="A new directory.")] = Path("predictions"),
    final: Annotated[
        bool, Option("--final", help="Take every task from the arm's last checkpoint.")
    ] = False,
    trust_code: TrustCodeOption = False,
) -> None:
    """Write masks and class probabilities for new images. For research, not for diagnosis."""
    from ...models.kernels import retain_freed_memory
    from ..api.predict import predict

    retain_freed_memory()
    print(predict(directory, images, arm, seed, out, final=final, trust_code=trust_code))


def clean_store(
    directory: StoreArgument,
    yes: Annotated[bool, Option("--yes", help="Delete without asking.")] = False,
    superseded: Annotated[
        bool, Option("--superseded", help="Also delete earlier sweeps' weights.")
    ] = False,
) -> None:
    """Delete the files that the sweep no longer needs."""
    from ..api.clean import delete_files, list_removable_files
    from .views.removable_files import format_total_size, print_removable_files

    files = list_removable_files(directory)
    selected_files = [file for file in files if superseded or not file.is_superseded]
    protected_files = [file for file in files if file.is_superseded and not superseded]
    print_removable_files(selected_files, protected_files)
    total_size = format_total_size(selected_files)
    if not selected_files:
        print("There is nothing to free.")
    elif yes or (sys.stdin.isatty() and confirm(f"Delete these {total_size}?")):
        delete_files(directory, selected_files)
        print(f"Freed {total_size}.")
    else:
        print(f"Add --yes to free these {total_size}.")
