"""PyTorch's accelerator as a timer's device: CUDA, ROCm, XPU, NPU or MPS, through the calls that they share."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ._devices import suspend_device


class _Marker(NamedTuple):
    event: Any
    device: int


class Accelerator:
    """Each method returns NotImplemented while the device must be left alone."""

    def __init__(self, torch: Any, name: str) -> None:
        self.name = name
        self._torch = torch
        self._is_device_chosen = False
        self._backend = getattr(torch, name, None)
        self._has_context: Callable[[int], bool] | None = getattr(torch._C, f"_{name}_hasPrimaryContext", None)
        for module in self._backend, torch.accelerator:
            for value in list(getattr(module, "__dict__", {}).values()):
                if isinstance(value, type) and hasattr(value, "capture_begin"):
                    _suspend_during_captures(value)

    def _is_started(self) -> bool:
        """Also false in a forked child, which may not use its parent's device. MPS has no start to ask about."""
        is_started = getattr(self._backend, "is_initialized", self._torch.accelerator.is_available)
        return bool(is_started())

    def _devices(self) -> list[int] | None:
        """The devices that may have the thread's work, or None if they must be left alone now.

        A program that chooses a current device, perhaps one for each thread, has its work there. In any other the
        current device stays 0, also after `model.to("cuda:1")`, so every device that has been started counts.
        """
        accelerator = self._torch.accelerator
        if self._torch.compiler.is_compiling() or not self._is_started():
            return None
        current: int = accelerator.current_device_index()
        self._is_device_chosen |= current != 0
        devices = [current]
        if self._has_context is not None:  # a call would start a device that has none
            candidates = devices if self._is_device_chosen else range(accelerator.device_count())
            devices = list(filter(self._has_context, candidates))
        return None if devices and self._is_capturing(devices[0]) else devices

    def _is_capturing(self, device: int) -> bool:
        stream = self._torch.accelerator.current_stream(device)
        return hasattr(stream, "is_capturing") and bool(stream.is_capturing())

    def probe(self) -> object:
        return None if self._is_started() else NotImplemented

    def sync(self) -> object:
        devices = self._devices()
        for device in devices or ():
            self._torch.accelerator.synchronize(device)
        return NotImplemented if devices is None else None

    def mark(self, old: _Marker | None) -> Any:
        devices = self._devices()
        if not devices:
            return NotImplemented
        is_reusable = old is not None and old.device == devices[0]  # an event stays with its first device
        marker = old if old and is_reusable else _Marker(self._torch.Event(enable_timing=True), devices[0])
        marker.event.record(self._torch.accelerator.current_stream(marker.device))
        return marker

    def poll(self, marker: _Marker, wait: bool) -> Any:
        if self._devices() is None:
            return NotImplemented
        if wait:
            marker.event.synchronize()
        return wait or marker.event.query()

    def elapsed(self, start: _Marker, end: _Marker) -> Any:
        return NotImplemented if self._devices() is None else round(start.event.elapsed_time(end.event) * 1e6)

    def device_of(self, marker: _Marker) -> int:
        return marker.device

    def memory(self) -> Any:
        """The bytes that tensors take. Reading them changes none of the allocator's statistics."""
        devices = self._devices()
        allocated = getattr(self._torch.accelerator, "memory_allocated", None)
        return NotImplemented if devices is None or allocated is None else sum(map(allocated, devices))


# A graph that is dropped in the middle of its capture takes its suspension with it.
_captures: weakref.WeakKeyDictionary[Any, contextlib.AbstractContextManager[None]] = weakref.WeakKeyDictionary()


def _suspend_during_captures(graph_class: Any) -> None:
    """A stream says only whether it is capturing itself, but a wait on any thread ruins the capture."""
    begin, end = graph_class.capture_begin, graph_class.capture_end
    if hasattr(begin, "suspends_timers") or not graph_class.__weakrefoffset__:
        return

    def resume(graph: Any) -> None:
        if graph in _captures:
            _captures.pop(graph).__exit__(None, None, None)

    @functools.wraps(begin)
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> Any:
        _captures[graph] = suspend_device()
        _captures[graph].__enter__()
        try:
            return begin(graph, *args, **kwargs)
        except BaseException:
            resume(graph)
            raise

    @functools.wraps(end)
    def capture_end(graph: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return end(graph, *args, **kwargs)
        finally:
            resume(graph)

    vars(capture_begin)["suspends_timers"] = True
    with contextlib.suppress(TypeError):  # a class that is written in C cannot be changed
        graph_class.capture_begin, graph_class.capture_end = capture_begin, capture_end
