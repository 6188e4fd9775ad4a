"""Statistics, figures and the report for a sweep's scores. Never starts Ray."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
