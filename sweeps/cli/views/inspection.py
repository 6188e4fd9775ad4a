"""The output of `inspect`."""

from collections.abc import Mapping
from pathlib import Path

from ....analysis.tables import Table
from ....analysis.terminal import create_console, print_notes, print_table
from ....data.common.formatting import SET_OPTION_HINT, format_list
from ....data.config import SPLITS
from ....data.inspection import Inspection
from ....trainables.tasks.binary import BINARY


def print_inspection(inspection: Inspection, sheet_path: Path | None) -> None:
    """Print the data set's counts, layout, notes and problems."""
    console = create_console()
    console.print(f"{_describe_counts(inspection)}\n")
    for table in _build_tables(inspection):
        print_table(table, console)
    for title, text in _describe_layout(inspection).items():
        if text:
            console.print(f"{title}: {text}", soft_wrap=True)
    print_notes(inspection.notes, console)
    for problem in inspection.problems:
        console.print(f"Problem: {problem}", style="red", soft_wrap=True)
    if any("`data." in problem for problem in inspection.problems):
        console.print(SET_OPTION_HINT)
    if not inspection.problems:
        console.print("Every file is present and readable.")
    if sheet_path and sheet_path.exists():
        console.print(f"Contact sheet: {sheet_path}", soft_wrap=True)
    elif not inspection.problems:
        console.print("To see samples, add --sheet samples.png.")


def _describe_counts(inspection: Inspection) -> str:
    masks = f"{inspection.masks:,} masks"
    if inspection.empty_masks:
        masks += f" ({inspection.empty_masks:,} empty)"
    groups = f"{inspection.groups:,} groups ({inspection.grouping or 'unknown'})"
    if inspection.joined_groups < inspection.groups:
        groups += (
            f", which are {inspection.joined_groups:,} once duplicates are joined; the largest "
            f"has {inspection.largest_group:,} images"
        )
    return f"{inspection.layout}: {inspection.images:,} images, {masks}, {groups}"


def _describe_layout(inspection: Inspection) -> dict[str, str]:
    window = inspection.window
    return {
        "Images": format_list(inspection.image_templates),
        "Masks": format_list(inspection.mask_templates),
        "Tables": format_list(inspection.tables),
        "Further columns": format_list(inspection.columns, 16),
        "Sizes": _format_counts(inspection.sizes, 4),
        "Intensity range": f"{window[0]:g} to {window[1]:g}" if window else "",
        "Given splits": _format_counts(inspection.splits, 4),
        "Fold column": inspection.fold_column or "",
        "Identical files": format_list(map(" = ".join, inspection.duplicates)) or "none",
        "Ignored files": _format_counts(inspection.ignored_files, 20) or "none",
    }


def _build_tables(inspection: Inspection) -> list[Table]:
    """Return the non-empty tables of classes, mask classes, findings and folds."""

    def format_count(count: int) -> list[str]:
        return [f"{count:,}", f"{count / inspection.images:.1%}"]

    class_rows = [
        [name, "positive" if name in inspection.positive else "", *format_count(count)]
        for name, count in inspection.classes.items()
    ]
    mask_rows = [[name, *format_count(count)] for name, count in inspection.mask_classes.items()]
    finding_rows = [[name, *format_count(count)] for name, count in inspection.findings.items()]
    if finding_rows:
        finding_rows.append(["(none)", *format_count(inspection.images_without_findings)])
    class_header = ["class", BINARY.name, "images", "share"]
    tables = [
        Table("Classes", class_header, class_rows, label_column_count=2),
        Table("Mask classes", ["class", "images", "share"], mask_rows),
        Table("Findings", ["finding", "images", "share"], finding_rows),
        _build_fold_table(inspection),
    ]
    return [table for table in tables if table.rows]


def _build_fold_table(inspection: Inspection) -> Table:
    def format_counts(counts: Mapping[str, int] | None) -> str:
        return f"{counts['images']:,} ({counts['groups']:,})" if counts else "0"

    rows = [
        [name, *(format_counts(splits.get(split)) for split in SPLITS)]
        for name, splits in inspection.folds.items()
    ]
    return Table("Folds: images (groups)", ["fold", *SPLITS], rows)


def _format_counts(counts: Mapping[str, int], max_count: int) -> str:
    return format_list((f"{name} ({count:,})" for name, count in counts.items()), max_count)
