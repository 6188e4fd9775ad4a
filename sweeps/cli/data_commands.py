"""The commands that read a data set: `init` and `inspect`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ...data.common.errors import InputError
from ...data.common.formatting import SET_OPTION_HINT
from .options import EXIT_INVALID_INPUT, ChangesOption, JsonOption


def init_spec(
    data: Annotated[
        Path, Argument(metavar="DATA", help="A data set's directory, or its label table.")
    ],
    recipe: Annotated[
        str | None,
        Option(
            metavar="NAME", help="quick, finetune, or a paper's experiment such as sst or dermvit."
        ),
    ] = None,
    changes: ChangesOption = None,
) -> None:
    """Print a commented spec for a data set."""
    from ..api.init import init

    with _append_set_option_hint():
        print(init(data, recipe, changes or ()), end="")


def inspect_data(
    data: Annotated[Path, Argument(help="A data set's directory or label table, or a spec.")],
    sheet: Annotated[
        Path | None, Option(metavar="PNG", help="Write augmented samples with their masks to PNG.")
    ] = None,
    samples: Annotated[
        Path | None, Option(metavar="CSV", help="Write a row for each sample to CSV.")
    ] = None,
    changes: ChangesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what was read from a data set, and what is wrong with it."""
    from ...data.inspection import INSPECTED_IMAGE_SIZE, inspect
    from ..spec.loader import is_spec_file, load_data_spec

    changes = changes or []
    if not is_spec_file(data):
        changes = [f"data.image_size={INSPECTED_IMAGE_SIZE}", *changes]
    spec = load_data_spec(data, changes)
    with _append_set_option_hint():
        inspection = inspect(spec.data, sheet, spec.train.augment, samples)
    if as_json:
        print(json.dumps(asdict(inspection)))
    else:
        from .views.inspection import print_inspection

        print_inspection(inspection, sheet)
    if inspection.problems:
        raise Exit(EXIT_INVALID_INPUT)


@contextmanager
def _append_set_option_hint() -> Iterator[None]:
    """Mention `--set` in an error that proposes a setting, as there may be no spec to edit yet."""
    try:
        yield
    except InputError as error:
        if "`data." not in str(error):
            raise
        raise InputError(f"{error}\n{SET_OPTION_HINT}") from error
