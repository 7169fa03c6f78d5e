"""Loads the extension with its symbols global, so that C extensions which are loaded later share its state."""

import importlib
import os
import sys

_flags = sys.getdlopenflags()
sys.setdlopenflags(_flags | os.RTLD_GLOBAL)
try:
    importlib.import_module("._core", __package__)
finally:
    sys.setdlopenflags(_flags)
