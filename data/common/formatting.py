"""Text for messages and file names."""

import difflib
import json
import re
from collections.abc import Iterable

SET_OPTION_HINT = "A setting goes into the spec, or on the command line as --set 'data.KEY=VALUE'."


def format_list(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` items, and count the rest."""
    names = [str(item) for item in items]
    text = ", ".join(names[:max_count])
    return f"{text} and {len(names) - max_count:,} more" if len(names) > max_count else text


def join_words(words: Iterable[str], max_count: int | None = None) -> str:
    """Join as `a, b and c`. Words beyond `max_count` are counted."""
    words = list(words)
    if max_count is not None and len(words) > max_count:
        return format_list(words, max_count)
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def truncate_middle(text: str, max_length: int) -> str:
    """Omit the middle of a longer `text`, as names often differ only at their end."""
    half = max_length // 2
    return text if len(text) <= max_length else f"{text[: half - 1]}…{text[-half:]}"


def pluralize(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def format_setting(key: str, value: object) -> str:
    """Format a `data` setting so that it can be pasted into a spec."""
    return f"`data.{key}: {json.dumps(value, ensure_ascii=False)}`"


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that proposes the closest valid name, or lists all of them."""
    spellings = {valid_name.casefold(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(name.casefold(), spellings, n=1)
    if matches:
        return f"Did you mean '{spellings[matches[0]]}'?"
    return f"Choose from: {format_list(spellings.values(), 16)}."


def slugify(name: str) -> str:
    """Convert a user's name to one safe path component. Different names may share a slug."""
    return re.sub(r"[^\w+-]+", "_", name, flags=re.ASCII)[:60]


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"
