"""DermViT and its ablations. Importing this package registers them with timm.

Submodule attribute names are checkpoint keys. Equation numbers are those of the DermViT paper.
"""

from . import fused  # noqa: F401  (registers its fused classes)
from .dermvit import DermViT

__all__ = ["DermViT"]
