"""Python imports this as it starts, because `validate run` has put this folder on its path."""

import importlib.machinery
import importlib.util
import os
import sys

if importlib.util.find_spec("validator"):  # a command may start other Pythons than the one that has it
    importlib.import_module("validator.suite.start").begin()

# The installation may have a file of this name too.
_others = [folder for folder in sys.path if os.path.abspath(folder) != os.path.dirname(os.path.abspath(__file__))]
if (_spec := importlib.machinery.PathFinder.find_spec("sitecustomize", _others)) and _spec.loader:
    _spec.loader.exec_module(importlib.util.module_from_spec(_spec))
