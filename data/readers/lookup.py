"""Resolution of a table's cells to files."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import takewhile

from ..names import get_directory, get_stem, normalize_id, parse_split, split_suffix
from ..templates import PathTemplate
from .file_index import FileIndex
from .image_templates import list_name_templates


class FileLookup:
    """Finds the files that a cell means. Any file is found by its path; `names` also by less."""

    def __init__(
        self,
        index: FileIndex,
        names: Collection[str],
        preferred_names: Collection[str],
        patient_ids: Mapping[str, str],
    ) -> None:
        self._index, self._names, self._patient_ids = index, sorted(names), patient_ids
        self._preferred_names = preferred_names
        self._all_names = set(index.images)

    def find_files(self, cell: str, table_name: str, split: str = "") -> list[str]:
        """Return the best matches of a path, name or ID. More than one means it is ambiguous."""
        path = cell.replace("\\", "/").removeprefix("./")
        relative_path = os.path.normpath(f"{get_directory(table_name) or '.'}/{path}")
        for name in (relative_path, path):
            if name in self._all_names:
                return [name]
        if path.startswith(("/", "../")) or "/../" in path:
            real_path = (self._index.root / get_directory(table_name) / path).resolve()
            if os.path.isfile(real_path):  # noqa: PTH113 - it is False for an overlong name
                is_inside = real_path.is_relative_to(self._index.root)
                return [str(real_path.relative_to(self._index.root) if is_inside else real_path)]
        key = normalize_id(get_stem(path))
        candidates = self._names_by_stem.get(key) or self._names_by_id.get(key, [])
        directory = get_directory(path)
        if directory in self._directories:
            # The file is missing from a directory that exists, so a namesake is another image.
            candidates = [name for name in candidates if get_directory(name) == directory]
        if len(candidates) <= 1:
            return candidates
        scores = [
            (*_score_match(path, name, table_name, split), name in self._preferred_names)
            for name in candidates
        ]
        best_score = max(scores)
        return [name for name, s in zip(candidates, scores, strict=True) if s == best_score]

    def find_patient_files(self, cell: str) -> list[str]:
        """Return the files below a directory of this name, or with this DICOM patient ID."""
        return self._names_by_patient.get(normalize_id(cell), [])

    def is_excluded(self, cell: str) -> bool:
        """Whether the cell names a file that `data.ignore` leaves out."""
        return normalize_id(get_stem(cell.replace("\\", "/"))) in self._excluded_stems

    @cached_property
    def _directories(self) -> set[str]:
        return set(map(get_directory, self._all_names)) - {""}

    @cached_property
    def _excluded_stems(self) -> set[str]:
        return {normalize_id(get_stem(name)) for name in self._index.excluded_files}

    @cached_property
    def _names_by_stem(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self._names:
            names[normalize_id(get_stem(name))].append(name)
        return names

    @cached_property
    def _names_by_id(self) -> dict[str, list[str]]:
        """Index stems without the affixes that they share, such as nnU-Net's `_0000`."""
        names: dict[str, dict[str, None]] = defaultdict(dict)
        for text in list_name_templates(self._names):
            if "*" not in text and "{part" not in text:
                pattern = PathTemplate(text)
                for name in self._names:
                    if fields := pattern.match_path(get_stem(name)):
                        names[normalize_id(fields["id"])][name] = None
        return {key: list(matches) for key, matches in names.items()}

    @cached_property
    def _names_by_patient(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self._names:
            for key in {*name.split("/")[:-1], self._patient_ids.get(name, "")} - {""}:
                names[normalize_id(key)].append(name)
        return names


def _score_match(path: str, name: str, table_name: str, split: str) -> tuple[int, ...]:
    """Rank by trailing directories, split, the table's directory, stem and then suffix."""
    *cell_parts, _ = path.lower().split("/")
    *parts, _ = name.lower().split("/")
    pairs = zip(reversed(cell_parts), reversed(parts), strict=False)
    return (
        len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))),
        bool(split) and split in map(parse_split, name.split("/")[:-1]),
        name.startswith(f"{get_directory(table_name)}/"),
        get_stem(path) == get_stem(name),
        split_suffix(path)[1].lower() == split_suffix(name)[1].lower(),
    )
