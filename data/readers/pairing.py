"""Application of path templates: the fields of each image, and the image of each mask."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..templates import PathTemplate, normalize_fields

type Fields = dict[str, str]


def match_images(names: Iterable[str], templates: Sequence[str]) -> dict[str, Fields]:
    """Return the fields of each name that matches, from the first template that it matches."""
    patterns = [PathTemplate(text) for text in templates]
    matches = {}
    for name in names:
        for pattern in patterns:
            if (fields := pattern.match_path(name)) is not None:
                matches[name] = fields
                break
    return matches


class ImageMatcher:
    """Finds the images that agree with a mask in every field that both templates have."""

    def __init__(self, images: Mapping[str, Fields]) -> None:
        self.images = images
        self._fields = {field for fields in images.values() for field in fields}
        self._indices: dict[tuple[str, ...], dict[tuple[str, ...], list[str]]] = {}

    def find_images(self, mask_fields: Fields) -> list[str]:
        shared = tuple(sorted(self._fields.intersection(mask_fields)))
        if shared not in self._indices:
            self._indices[shared] = defaultdict(list)
            for name, fields in self.images.items():
                self._indices[shared][_get_key(fields, shared)].append(name)
        names = self._indices[shared].get(_get_key(mask_fields, shared), [])
        if len(names) > 1 and "id" in shared:
            # `1` and `01` are one ID only if that is not ambiguous.
            return [n for n in names if self.images[n].get("id") == mask_fields["id"]] or names
        return names

    def pair_masks(self, names: Iterable[str], templates: Sequence[str]) -> dict[str, list[str]]:
        """Return the images of each name that matches a template. Exactly one is a valid pair."""
        patterns = [PathTemplate(text) for text in templates]
        pairs: dict[str, list[str]] = {}
        for name in names:
            for pattern in patterns:
                if (fields := pattern.match_path(name)) is not None:
                    pairs[name] = self.find_images(fields) or pairs.get(name, [])
                    if len(pairs[name]) == 1:
                        break
        return pairs


def _get_key(fields: Fields, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(normalize_fields({name: fields.get(name, "") for name in names}).values())
