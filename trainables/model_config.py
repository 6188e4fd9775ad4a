"""The `model` section of a spec."""

import re
from typing import Annotated, Any

from pydantic import Field, JsonValue

from ..data.common.config import Config, SpecPath
from .plugins.references import PartName

DEFAULT_DECODER = "sst"


class ModelConfig(Config):
    """A bare name is short for `{backbone: ...}`, and `nets.py:build` for a module's function."""

    backbone: str = "swin_tiny_patch4_window7_224"
    pretrained: bool = True
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    options: dict[str, JsonValue] = Field(default_factory=dict)
    module: SpecPath | None = None
    weights: SpecPath | None = None
    decoder: PartName | None = None

    @classmethod
    def expand_shorthand(cls, values: Any) -> Any:
        values = {"backbone": values} if isinstance(values, str) else values
        name = values.get("backbone") if isinstance(values, dict) else None
        # timm's own prefixes, such as hf-hub:, have a hyphen.
        match = re.fullmatch(r"(?:(.+\.py)|([\w.]+)):(\w+)", str(name))
        if not match:
            return values
        file_path, dotted_module, function_name = match.groups()
        module = file_path or f"{dotted_module.replace('.', '/')}.py"
        return values | {"module": module, "backbone": function_name}

    @property
    def has_weights(self) -> bool:
        return self.pretrained or self.weights is not None
