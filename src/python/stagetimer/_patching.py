"""Puts hooks around one method of one object, without changing what the object is.

The method is replaced in the object's class, and a table says which instances have hooks. So a copy, a pickle
or a saved model has no trace of them. PyTorch's compiler is always shown the plain method.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import operator
import os
import threading
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ._imports import when_imported

if TYPE_CHECKING:
    from typing_extensions import Self

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

# Guards every site and patch. A collection may free an object, and so change a site, on a thread that holds it.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class Layer(enum.IntEnum):
    """The order of a method's hooks, outermost first."""

    REQUEST = 0
    STEP = 1
    STAGE = 2


class Hook(NamedTuple):
    """Of a method's hooks with the same layer and name, only the latest runs, so nothing is counted twice."""

    layer: Layer
    name: str
    decorate: Decorator
    on_compiled: Callable[[], None] | None = None  # called if the method becomes part of a graph


def reference_to(target: Any, on_death: Callable[[], None] | None = None) -> Callable[[], Any]:
    """A weak reference, or a strong one to an object that has no weak ones."""
    try:
        return weakref.ref(target, on_death and (lambda _reference: on_death()))
    except TypeError:
        return lambda: target


# ---- PyTorch's compiler ----

# Each of these is replaced once the program has imported the module that has it.
_is_compiling: Callable[[], bool] | None = None
_is_dynamo_compiling: Callable[[], bool] = bool
_tracing_context: Callable[[], object] = bool
_comptime: Function = bool


def _meet_compiler(dynamo: Any) -> None:
    global _is_compiling, _is_dynamo_compiling, _tracing_context, _comptime
    import torch
    from torch._dynamo.comptime import comptime

    _comptime = comptime
    _tracing_context = torch._guards.TracingContext.try_get
    _is_dynamo_compiling = torch.compiler.is_dynamo_compiling
    _is_compiling = torch.compiler.is_compiling


when_imported("torch._dynamo", _meet_compiler)


def _tell_hooks(context: Any) -> None:
    """Dynamo runs this while it traces _is_traced. It leaves no guard, and nothing in the graph."""
    with contextlib.suppress(Exception):  # these parts of Dynamo may change, and only a warning depends on them
        owner = context.get_local("owner")._i_will_not_complain_if_bc_breaks_VariableTracker().value
        name = context.get_local("name").as_python_constant()
        for cls in type(owner).__mro__:
            if (cls, name) in _class_patches:
                _class_patches[cls, name].is_in_graph = True
        for hook in (owner if isinstance(owner, Site) else _class_sites[id(owner), name]).hooks:
            if hook.on_compiled:
                hook.on_compiled()


def _is_traced(owner: object, name: str) -> bool:
    """Whether this very call is being compiled or exported. `_is_compiling` is true on the other threads too."""
    if _is_dynamo_compiling():
        _comptime(_tell_hooks)
        return True
    return bool(_tracing_context())


# ---- Sites ----


class Site:
    """One method of one object, and its hooks. It puts the method back when its last hook goes."""

    def __init__(self) -> None:
        self.hooks: list[Hook] = []

    def add(self, hook: Hook) -> None:
        self.hooks.append(hook)
        self._update()

    def discard(self, hook: Hook) -> None:
        self.hooks = [other for other in self.hooks if other is not hook]
        self._update()

    def _hooked(self, function: Function) -> Function:
        latest = {(hook.layer, hook.name): hook for hook in self.hooks}
        for key in sorted(latest, reverse=True):
            function = latest[key].decorate(function)
        return function

    def _update(self) -> None:
        raise NotImplementedError


class _Calls(dict[int, Function]):
    """What to call for each hooked instance, by its id."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()  # cloudpickle sends a script's classes whole, and the ids mean nothing elsewhere


class _StandIn(functools.partial[Any]):
    """Calls `replacement`, while `inspect` and Dynamo, which both look through a partial, see `shown`."""

    __slots__ = ("plain", "replacement")  # not in __dict__, which someone else's functools.wraps would copy
    plain: Function
    replacement: Function

    def __new__(cls, plain: Function, shown: Function) -> Self:
        stand_in = super().__new__(cls, shown)
        functools.update_wrapper(stand_in, plain)
        stand_in.replacement = stand_in.plain = plain
        return stand_in

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.replacement(*args, **kwargs)


class _LazyMethod(_StandIn):
    """Replaces a generator or coroutine function in its class, and still counts as one."""

    def __get__(self, instance: object, _cls: type | None = None) -> Function:
        return self if instance is None else types.MethodType(self, instance)


def is_lazy(function: Function) -> bool:
    kinds = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return any(is_kind(function) for is_kind in kinds)


def _inherited(cls: Any, name: str) -> Function:
    """Looks the method up at each call, since torch.fx and others swap the base class's for a while."""

    @functools.wraps(getattr(cls, name))
    def inherited(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(super(cls, self), name)(*args, **kwargs)

    return _with_own_code(inherited)


def _with_own_code(function: Any) -> Function:
    """Dynamo keeps its graphs with a function's code, and allows only a few for each."""
    function.__code__ = function.__code__.replace()
    return function  # type: ignore[no-any-return]


def _replacement(plain: Function, name: str, calls: _Calls) -> Function:
    @functools.wraps(plain)
    def method(*args: Any, **kwargs: Any) -> Any:
        # This runs for every call, so it avoids building a new tuple around `self`, or copying an empty dict.
        if _is_compiling is not None and _is_compiling() and _is_traced(args[0], name):
            return plain(*args, **kwargs)
        call = calls.get(id(args[0]), plain)
        return call(*args, **kwargs) if kwargs else call(*args)

    if not is_lazy(plain):
        return _with_own_code(method)
    lazy: _LazyMethod = _LazyMethod(plain, plain)
    lazy.replacement = method
    return lazy


class _ClassPatch:
    """A class's replaced method, for as long as any instance has hooks on it."""

    def __init__(self, cls: type, name: str) -> None:
        self.cls, self.name = cls, name
        self.own = vars(cls).get(name)
        found: Function = getattr(cls, name)
        self.plain = found if self.own or is_lazy(found) else _inherited(cls, name)
        self.calls = _Calls()
        self.is_in_graph = False
        self.method = _replacement(self.plain, name, self.calls)
        setattr(cls, name, self.method)

    def release(self, instance_id: int) -> None:
        self.calls.pop(instance_id, None)
        if not self.is_in_graph:  # PyTorch would compile the graph again, at a moment that nobody chose
            self.restore_if_unused()

    def restore_if_unused(self) -> None:
        # If someone has put a patch of their own on top, ours stays under it, and does nothing.
        if not self.calls and vars(self.cls).get(self.name) is self.method:
            del _class_patches[self.cls, self.name]
            if self.own:
                setattr(self.cls, self.name, self.own)
            else:
                delattr(self.cls, self.name)


_class_patches: dict[tuple[type, str], _ClassPatch] = {}
_class_sites: dict[tuple[int, str], _ClassSite] = {}


def restore_unused_classes() -> None:
    for patch in list(_class_patches.values()):
        patch.restore_if_unused()


class _ClassSite(Site):
    """A method that the object gets from its class. Its hooks are given `self` as their first argument."""

    def __init__(self, owner: object, name: str) -> None:
        super().__init__()
        cls = type(owner)
        if (cls, name) not in _class_patches:
            _class_patches[cls, name] = _ClassPatch(cls, name)
        self._patch = _class_patches[cls, name]
        self._patch.calls[id(owner)] = self._patch.plain
        self._id = id(owner)
        self._owner = reference_to(owner, self._close)
        _class_sites[id(owner), name] = self

    def _close(self) -> None:
        with lock:
            if _class_sites.get((self._id, self._patch.name)) is self:
                del _class_sites[self._id, self._patch.name]
                self.hooks = []
                self._owner = lambda: None  # the old reference and this site keep each other alive
                self._patch.release(self._id)

    def _update(self) -> None:
        if self.hooks:
            self._patch.calls[self._id] = self._hooked(self._patch.plain)
        else:
            self._close()


class _Attribute(_StandIn):
    """Replaces a function that an object holds itself. It is copied and pickled as the function that it hides."""

    __slots__ = ("site",)
    site: _AttributeSite

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ([self.plain], 0)


class _AttributeSite(Site):
    """A function that the class cannot answer for, as after `vae.decode = torch.compile(vae.decode)`."""

    def __init__(self, owner: object, name: str) -> None:
        super().__init__()
        self._attributes, self._name = vars(owner), name
        self._was_own = name in self._attributes
        plain = getattr(owner, name)

        def in_graph(*args: Any, **kwargs: Any) -> Any:
            _is_traced(self, name)
            return plain(*args, **kwargs)

        self._attribute: _Attribute = _Attribute(plain, plain if is_lazy(plain) else _with_own_code(in_graph))
        self._attribute.site = self
        self._attributes[name] = self._attribute

    def _update(self) -> None:
        self._attribute.replacement = self._hooked(self._attribute.plain)
        if not self.hooks and self._attributes.get(self._name) is self._attribute:
            if self._was_own:
                self._attributes[self._name] = self._attribute.plain
            else:
                del self._attributes[self._name]


_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def _is_class_method(owner: object, name: str) -> bool:
    """Whether calling it runs an ordinary method of a class that can be changed."""
    cls = type(owner)
    if cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return False
    if name != "__call__" and name in getattr(owner, "__dict__", ()):
        return False
    if (id(owner), name) in _class_sites:
        return True
    bound = getattr(owner, name)
    return inspect.ismethod(bound) and bound.__self__ is owner and bound.__func__ is getattr(cls, name, None)


def site_of(owner: object, name: str) -> Site:
    """Where calls of `owner.name` can be seen. The caller holds the lock, and adds a hook to a new site.

    Raises AttributeError or TypeError if there is no such place.
    """
    if _is_class_method(owner, name):
        return _class_sites.get((id(owner), name)) or _ClassSite(owner, name)
    value = getattr(owner, name)
    if isinstance(value, _Attribute) and value.site.hooks:
        return value.site
    if not callable(value):
        raise TypeError("it is not callable")
    if name == "__call__" or isinstance(owner, type):
        raise TypeError("its class cannot be patched for one object")
    if not isinstance(value, _Attribute) and _is_class_method(value, "__call__"):
        return site_of(value, "__call__")  # a module or a tokenizer
    if name in getattr(owner, "__dict__", ()):
        return _AttributeSite(owner, name)
    if inspect.ismethod(value) and value.__self__ is not owner and not isinstance(value.__self__, type):
        return site_of(value.__self__, value.__name__)  # a proxy, as a compiled module is for the original
    if not hasattr(owner, "__dict__") or inspect.isdatadescriptor(getattr(type(owner), name, None)):
        raise TypeError("it is read-only")
    return _AttributeSite(owner, name)
