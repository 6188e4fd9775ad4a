"""Path templates, such as `{label}/{id}_mask*.png`."""

import re
from string import Formatter

from .common.formatting import suggest_name
from .names import normalize_id, parse_split, split_suffix

FIELDS = ("id", "label", "group", "split")
_PART_FIELD = re.compile(r"part\d+")


class PathTemplate:
    """A pattern for paths relative to the data directory, matched without regard to case.

    A field matches text within one path component, and `*` matches any text. `{part1}`,
    `{part2}` and so on only have to agree between an image and its mask. Without an image
    suffix, or with `.*`, a template matches every suffix.

    Raises `ValueError` for an unknown field or an unmatched brace.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        body, self._suffix = split_suffix(text.replace("\\", "/").removeprefix("./"))
        if not self._suffix:
            body = body.removesuffix(".*")
        self.fields: list[str] = []
        self._regex = re.compile(self._translate_body(body), re.I | re.S)

    def match_path(self, path: str) -> dict[str, str] | None:
        """Return the fields' values, with `split` as a standard name, or `None`."""
        body, suffix = split_suffix(path)
        if self._suffix and suffix.lower() != self._suffix.lower():
            return None
        match = self._regex.fullmatch(body)
        if match is None:
            return None
        values = match.groupdict()
        if "split" in values:
            values["split"] = parse_split(values["split"])
            if not values["split"]:
                return None
        return values

    def _translate_body(self, body: str) -> str:
        try:
            parts = list(Formatter().parse(body))
        except ValueError as error:
            raise ValueError(f"'{self.text}' has an unmatched brace.") from error
        pattern = ""
        for literal, field, _, _ in parts:
            pattern += ".*?".join(map(re.escape, re.split(r"\*+", literal)))
            if field is None:
                continue
            if field not in FIELDS and not _PART_FIELD.fullmatch(field):
                raise ValueError(
                    f"'{self.text}' has the unknown field '{field}'. {suggest_name(field, FIELDS)}"
                )
            if field in self.fields:
                pattern += f"(?P={field})"
                continue
            self.fields.append(field)
            # IDs often contain the separator that follows them, so only they match greedily.
            pattern += "(?P<id>[^/]+)" if field == "id" else f"(?P<{field}>[^/]+?)"
        return pattern


def escape_literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def normalize_fields(values: dict[str, str]) -> dict[str, str]:
    return {field: normalize_id(value) for field, value in values.items()}
