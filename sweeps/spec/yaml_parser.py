"""YAML parsing with size limits, and with errors that give the line."""

import math
import re
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from ...data.common.errors import InputError

MAX_FILE_BYTES = 1_000_000
MAX_VALUE_COUNT = 100_000
_UNQUOTED_TEMPLATE = re.compile(r"\b(images|masks|ignore|table): *\[?[{*]")


def parse_yaml_file(path: Path, origin: str) -> Any:
    """Read and parse a spec file. Raises `InputError` if it is unreadable, too large or invalid."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path} is larger than a spec's limit of {MAX_FILE_BYTES // 10**6} MB."
            )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the spec {path}: {error.strerror}.") from error
    return parse_yaml(content, origin)


def parse_yaml(text: bytes | str, origin: str) -> Any:
    """Parse YAML 1.2, in which `1e-4` is a number, `no` is a string and a duplicate key is invalid.

    Raises `InputError`, with a message that starts with `origin`.
    """
    try:
        # Loading copies each merged mapping, so nested merge keys take exponential time.
        if _count_values(YAML(typ="safe", pure=True).compose(text), {}) > MAX_VALUE_COUNT:
            raise InputError(
                f"{origin} nests too deeply: with its anchors and `<<` merge keys expanded, it "
                f"has more than {MAX_VALUE_COUNT:,} values."
            )
        return YAML(typ="safe", pure=True).load(text)
    except InputError:
        raise
    except MarkedYAMLError as error:
        raise InputError(_describe_syntax_error(error, str(text), origin)) from error
    except (YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{origin} is not YAML in UTF-8: {str(error).splitlines()[0]}.") from error


def has_unquoted_template(text: str) -> bool:
    """Return whether `text` has a path template that YAML would parse as a mapping or an alias."""
    return _UNQUOTED_TEMPLATE.search(text) is not None


def _describe_syntax_error(error: MarkedYAMLError, text: str, origin: str) -> str:
    if error.problem_mark:
        origin += f", line {error.problem_mark.line + 1}"
    message = f"{origin}: not valid YAML: {error.problem}."
    if "\\t" in str(error.problem):
        message += " Indent with spaces, not tabs."
    if has_unquoted_template(text):
        message += " Put quotes around path templates."
    return message


def _count_values(node: Node | None, counts: dict[int, float]) -> float:
    """Return the node's size with every alias expanded, which is infinite for a cycle."""
    if node is None or isinstance(node, ScalarNode):
        return 1
    if id(node) not in counts:
        counts[id(node)] = math.inf
        children = chain(*node.value) if isinstance(node, MappingNode) else node.value
        counts[id(node)] = 1 + sum(_count_values(child, counts) for child in children)
    return counts[id(node)]
