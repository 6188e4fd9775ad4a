"""The type of a spec's list of transforms, apart from the slow import of albumentations."""

from collections.abc import Mapping, Sequence
from typing import Any

TransformList = Sequence[Mapping[str, Mapping[str, Any]]]
