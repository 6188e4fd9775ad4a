"""The output of `clean`."""

from collections.abc import Sequence

from ....analysis.formatting import MISSING_VALUE
from ....analysis.tables import Table
from ....analysis.terminal import create_console, print_table
from ....data.common.formatting import format_bytes, format_list, pluralize
from ....trainables.store.manifest import format_seed
from ...api.clean import RemovableFile


def print_removable_files(
    files: Sequence[RemovableFile], protected_files: Sequence[RemovableFile]
) -> None:
    """Print a table of `files`, and the total of `protected_files`, which need `--superseded`."""
    if files:
        header = ["arm", "seed", "reason", "file", "size"]
        rows = [_format_row(file) for file in files]
        table = Table("Not used by the current sweep", header, rows, label_column_count=4)
        print_table(table, create_console())
    if protected_files:
        print(
            f"Models that are not compared now take {format_total_size(protected_files)}, in "
            f"{pluralize(len(protected_files), 'file')}. --superseded lists and frees them."
        )


def format_total_size(files: Sequence[RemovableFile]) -> str:
    """Return the sum of the files' sizes, in MB or GB."""
    return format_bytes(sum(file.size for file in files))


def _format_row(file: RemovableFile) -> list[str]:
    return [
        format_list(file.arms, 3) or MISSING_VALUE,
        MISSING_VALUE if file.seed is None else format_seed(file.seed),
        file.reason,
        str(file.path),
        format_bytes(file.size),
    ]
