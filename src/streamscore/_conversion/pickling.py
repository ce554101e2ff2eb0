"""Decouples the import paths in pickles from the internal module layout."""

import sys
from collections.abc import Callable


def set_pickle_module(module: str, function: Callable[..., object]) -> None:
    """Make pickles reference `function` through the public `module` that exports it."""
    # cloudpickle serializes the function by value unless `module` is in sys.modules.
    sys.modules.setdefault(module, sys.modules[function.__module__])
    function.__module__ = module
