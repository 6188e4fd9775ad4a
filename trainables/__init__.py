"""One stage: its config and key, its tasks, its training and scoring, and the store.

The names that it exports are those for writing plug-ins.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
