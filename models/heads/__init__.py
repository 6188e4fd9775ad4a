"""Heads: modules that map a backbone's feature maps to a task's logits."""

from .base import Head
from .cascaded_classifier import CascadedClassifier, ClassifierLogits
from .linear import LinearHead

__all__ = ["CascadedClassifier", "ClassifierLogits", "Head", "LinearHead"]
