"""Backbones, heads and decoders, and the multi-task model that combines them.

Importing this package registers DermViT with timm.
"""

from .backbone import Backbone, FeatureInfo
from .decoders import DECODERS, create_decoder
from .dermvit import DermViT
from .errors import BackboneError
from .factory import create_backbone, validate_pretrained
from .gradcam import compute_grad_cam
from .heads import CascadedClassifier, ClassifierLogits, Head, LinearHead
from .multitask import MultiTaskModel

__all__ = [
    "DECODERS",
    "Backbone",
    "BackboneError",
    "CascadedClassifier",
    "ClassifierLogits",
    "DermViT",
    "FeatureInfo",
    "Head",
    "LinearHead",
    "MultiTaskModel",
    "compute_grad_cam",
    "create_backbone",
    "create_decoder",
    "validate_pretrained",
]
