"""Runs a function once the program has imported a module, so that the package need never import it itself."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._log import logger

_waiting: dict[str, list[Callable[[Any], None]]] = {}


def _call(function: Callable[[Any], None], module: ModuleType) -> None:
    try:
        function(module)
    except (AttributeError, ImportError) as error:  # the program's own import must not fail for that
        logger.warning("cannot work with this version of %s, so some times may be missing: %s", module.__name__, error)


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for function in _waiting.pop(self._spec.name, ()):
            _call(function, module)


class _Finder:
    """Finds nothing itself. It asks the other finders, and swaps the loader of a module that is awaited."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


_finder = _Finder()


def when_imported(name: str, function: Callable[[Any], None]) -> None:
    """Calls `function` with the module: now if the program has imported it, and otherwise when it does."""
    if sys.modules.get(name) is not None:
        _call(function, importlib.import_module(name))  # this waits if another thread is still importing it
        return
    _waiting.setdefault(name, []).append(function)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
