"""The classes of `models` that a user's head needs, which `trainables` exports on first use."""

from ...models.backbone import Backbone
from ...models.heads import Head

__all__ = ["Backbone", "Head"]
