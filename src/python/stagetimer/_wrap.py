"""`Timer.wrap`: times an object's parts by path, and follows the paths again at each request."""

from __future__ import annotations

import functools
import re
import sys
import threading
import warnings
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from . import _checks, _loops, _process
from ._log import logger
from ._patching import (
    Decorator,
    Function,
    Hook,
    Layer,
    Site,
    is_lazy,
    lock,
    reference_to,
    restore_unused_classes,
    site_of,
)

if TYPE_CHECKING:
    from ._timer import Timer

Placement = tuple[Any, str, Hook]  # an object, the name of its method, and what to put around that method

_PART = re.compile(r"(\w+)((?:\[(?:\*|-?\d+)\])*)")
_NOT_THERE = AttributeError, LookupError, TypeError
_ENTRIES = "__call__", "forward", "generate"

_patches: dict[int, weakref.ref[Patch]] = {}
_running: set[tuple[int, int]] = set()  # the threads that are inside a wrapped object's own call, with its id


def is_module(value: object) -> bool:
    torch_modules = sys.modules.get("torch.nn.modules.module")
    return torch_modules is not None and isinstance(value, torch_modules.Module)


def parts_of(root: object) -> dict[str, Any]:
    """An object's attributes by name, which for a PyTorch module include its child modules."""
    attributes = getattr(root, "__dict__", {})
    return {**attributes, **attributes.get("_modules", {})} if is_module(root) else dict(attributes)


def _is_compiled_in_place(value: object) -> bool:
    return getattr(value, "__dict__", {}).get("_compiled_call_impl") is not None


def _is_compiled(value: object) -> bool:
    attributes = getattr(value, "__dict__", {})
    return attributes.get("_compiled_call_impl") is not None or "_orig_mod" in attributes.get("_modules", ())


def _follow_patches(timer: Timer, root: object = None) -> None:
    for reference in list(_patches.values()):
        patch = reference()
        if patch is not None and (patch._timer is timer or (root is not None and patch._root() is root)):
            patch._follow()


def _before_request(timer: Timer) -> None:
    thread = threading.get_ident()
    if not any(running == thread for running, _root in list(_running)):  # that call has just followed them
        _follow_patches(timer)


class Patch:
    """What `timer.wrap` or `timer.instrument` has done to an object. It does not keep the object alive."""

    def __init__(self, timer: Timer, root: object, start_request: Decorator | None = None) -> None:
        self._timer = timer
        self._root = reference_to(root)
        self._start_request = start_request or timer.forward()
        self._request_hook = Hook(Layer.REQUEST, "", functools.partial(self._as_request, id(root)))
        self._stage_hooks: dict[str, Hook] = {}
        self._placed: dict[tuple[int, int], tuple[weakref.ref[Site], Hook]] = {}
        self._warned: set[str] = set()
        self._is_removed = False

    def remove(self) -> None:
        """Puts everything back as it was. A second call does nothing."""
        with lock:
            self._is_removed = True
            self._follow()
            _patches.pop(id(self), None)
            restore_unused_classes()

    def _placements(self, root: Any) -> Iterator[Placement]:
        """Where the hooks belong now."""
        raise NotImplementedError

    def _apply(self) -> Patch:
        key = id(self)
        _patches[key] = weakref.ref(self, lambda _reference: _patches.pop(key, None))
        _process.before_each_request(_before_request)
        self._follow()
        return self

    def _follow(self) -> None:
        """Moves the hooks to the parts that the object has now."""
        with lock:
            root = None if self._is_removed else self._root()
            earlier, self._placed = self._placed, {}
            for owner, method, hook in () if root is None else self._placements(root):
                try:
                    site = site_of(owner, method)
                except _NOT_THERE as error:
                    self._cannot_time(hook, error)
                    continue
                key = id(site), id(hook)
                if key in earlier and earlier[key][0]() is site:
                    self._placed[key] = earlier.pop(key)
                elif key not in self._placed:
                    site.add(hook)
                    self._placed[key] = weakref.ref(site), hook
            for reference, hook in earlier.values():
                if (old_site := reference()) is not None:
                    old_site.discard(hook)

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            logger.warning("%s", message)

    def _cannot_time(self, hook: Hook, error: Exception) -> None:
        if hook.layer is Layer.STAGE:
            self._warn_once(hook.name, f"cannot time {hook.name}: {error}")

    def _warn_of_graph(self, path: str) -> None:
        self._warn_once(
            path,
            f"{path} is compiled into a graph, where it cannot be timed; "
            "time the compiled module as a whole, or compile each part by itself",
        )

    def _stage_hook(self, name: str, path: str) -> Hook:
        """`path` is what the user wrote, so that `blocks[*]` gets one warning rather than one for each block."""
        if name not in self._stage_hooks:
            warn = functools.partial(self._warn_of_graph, path)
            self._stage_hooks[name] = Hook(Layer.STAGE, name, self._timer.stage(name), warn)
        return self._stage_hooks[name]

    def _as_request(self, root_id: int, call: Function) -> Function:
        in_request = self._start_request(call if is_lazy(call) else _loops.as_request(call))

        def request(*args: Any, **kwargs: Any) -> Any:
            key = threading.get_ident(), root_id
            if key in _running:  # `generate` has called `forward`, say
                return call(*args, **kwargs)
            _running.add(key)
            try:
                _follow_patches(self._timer, self._root())
                return in_request(*args, **kwargs)
            finally:
                _running.discard(key)

        return request


def _members(container: Any, index: str) -> Iterable[tuple[Any, Any]]:
    if index != "*":
        return [(index, container[int(index)])]
    return container.items() if hasattr(container, "items") else enumerate(container)


@functools.lru_cache(maxsize=1024)
def _parse(path: str) -> list[tuple[str, list[str]]]:
    """Each part's attribute and indices: "blocks[*].attn" is [("blocks", ["*"]), ("attn", [])]."""
    parts = [_PART.fullmatch(part) for part in path.split(".")]
    if not all(parts):
        raise AttributeError('a path looks like "vae.decode", "blocks[0]" or "blocks[*].attention"')
    return [(part[1], re.findall(r"\[(.+?)\]", part[2])) for part in parts if part]


def _resolve(root: object, path: str) -> list[tuple[str, Any, str, bool]]:
    """For each thing that a path names: its stage's name, its owner, the method, and whether it is in a graph."""
    *parents, (last, last_indices) = _parse(path)
    found = [("", root, False)]
    for attribute, indices in [*parents, (last, last_indices)] if last_indices else parents:
        found = [
            (f"{name}.{attribute}", getattr(value, attribute), is_in_graph or _is_compiled(value))
            for name, value, is_in_graph in found
        ]
        for index in indices:
            found = [
                (f"{name}[{key}]", member, is_in_graph)
                for name, value, is_in_graph in found
                for key, member in _members(value, index)
            ]
    if not found:
        raise LookupError("the list is empty")
    if last_indices:
        return [(name[1:], value, "__call__", is_in_graph) for name, value, is_in_graph in found]
    return [(f"{name}.{last}"[1:], *_method_at(value, last, is_in_graph)) for name, value, is_in_graph in found]


def _method_at(owner: object, attribute: str, is_in_graph: bool) -> tuple[Any, str, bool]:
    value = getattr(owner, attribute)
    if is_module(value):
        return value, "__call__", is_in_graph or _is_compiled(owner)
    if attribute == "forward" and (is_in_graph or _is_compiled_in_place(owner)):
        return owner, "__call__", is_in_graph  # the graph checks that `forward` has not changed
    return owner, attribute, is_in_graph


class _PathPatch(Patch):
    def __init__(self, timer: Timer, root: object, paths: list[str], step_ends: str | None) -> None:
        super().__init__(timer, root)
        self._paths, self._step_ends = paths, step_ends
        self._steps = None if step_ends is None else _loops.Loop(timer, step_ends)
        self.flaws: list[str] | None = []  # while the user's call of `wrap` is still there to be warned

    def _warn_once(self, subject: str, message: str) -> None:
        if self.flaws is not None and subject not in self._warned:
            self._warned.add(subject)
            self.flaws.append(message)
        super()._warn_once(subject, message)

    def _found(self, root: object, path: str) -> Iterator[tuple[str, Any, str]]:
        try:
            found = _resolve(root, path)
        except _NOT_THERE as error:
            self._warn_once(path, f"cannot time {path}: {error}")
            return
        for name, owner, method, is_in_graph in found:
            if is_in_graph:
                self._warn_of_graph(path)
            # A module may also be called outside the graph. Patching any other method would recompile it.
            if method == "__call__" or not is_in_graph:
                yield name, owner, method

    def _placements(self, root: Any) -> Iterator[Placement]:
        for entry in _ENTRIES:
            if callable(getattr(root, entry, None)) and not (entry == "forward" and _is_compiled(root)):
                yield root, entry, self._request_hook
        for path in self._paths:
            for name, owner, method in self._found(root, path):
                yield owner, method, self._stage_hook(name, path)
                if self._steps and not (owner is root and method in _ENTRIES):
                    yield owner, method, self._steps.may_begin
        if self._steps and self._step_ends:
            # A step holds the whole denoiser, even if only its blocks are stages.
            for part in filter(is_module, parts_of(root).values()):
                yield part, "__call__", self._steps.may_begin
            for _name, owner, method in self._found(root, self._step_ends):
                yield owner, method, self._steps.ends


def wrap(timer: Timer, root: object, paths: Iterable[str], step_ends: str | None) -> Patch:
    if isinstance(paths, str) or not isinstance(paths, Iterable):
        raise TypeError(f'paths must be a list, such as ["vae.decode"], not {paths!r}')
    names = dict.fromkeys(_checks.text("each path", path) for path in paths)
    stages = [name for name in names if name not in ("forward", "__call__")]  # those are the request itself
    patch = _PathPatch(timer, root, stages, None if step_ends is None else _checks.text("step_ends", step_ends))
    patch._apply()
    flaws, patch.flaws = patch.flaws, None
    for flaw in flaws or ():
        warnings.warn(f"stagetimer: {flaw}", stacklevel=3)
    return patch
