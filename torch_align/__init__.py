"""Facial landmarks from cascaded regression over HOG features.

Names are imported on first use, so that predicting never pays for Lightning, nor `--help` for
PyTorch. `__init__.pyi` lists them.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
