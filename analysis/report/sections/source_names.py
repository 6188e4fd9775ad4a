"""The words for a data set, its splits and its groups, from its entry in the manifest."""

from typing import Any

from ..report_data import ReportData

SPLIT_NOUNS = {"train": "training", "validation": "validation", "test": "test"}
_GENERIC_LAYOUTS = ("table", "class folders", "images with masks")
_GROUP_NOUNS = {"group": "group ID", "file-name pattern": "ID in the file names"}


def is_external(source: dict[str, Any]) -> bool:
    return "train" not in source["splits"]


def is_published(source: dict[str, Any]) -> bool:
    """Return whether the layout is the name of a published data set."""
    return source["layout"] not in _GENERIC_LAYOUTS


def describe_group(source: dict[str, Any]) -> str:
    """Return what the images of a group have in common, such as `patient`."""
    grouping: str = source["grouping"]
    return _GROUP_NOUNS.get(grouping, grouping)


def format_source_name(data: ReportData, source: dict[str, Any]) -> str:
    """Return a noun phrase, such as `the HAM10000 data set` or `the external test set clinic`."""
    if is_external(source):
        name = f"the external test set {source['name']}"
    elif source is not data.sources[0]:
        name = f"the data set of the {source['name']} stage"
    elif is_published(source):
        return f"the {source['layout']} data set"
    else:
        name = "the main data set" if len(data.sources) > 1 else "the data set"
    return f"{name} ({source['layout']})" if is_published(source) else name
