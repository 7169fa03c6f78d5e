"""The accelerator that the tests run on: a stand-in with a queue of its own, or with --gpu the real one.

The stand-in is a back end that is registered with the real PyTorch. It replaces the C functions behind
torch.accelerator, and torch.Event. As in PyTorch's torch/csrc/DeviceAccelerator.cpp, asking for the current device
or stream starts the runtime. As in CUDA, a wait starts its device, and a wait or a query ruins a graph capture.
"""

import contextlib
import sys
import types

import stagetimer
import torch
from support import MS, clock, fake_clock_timer

WORK_MS = 50


class StandIn:
    timer = staticmethod(fake_clock_timer)

    def __init__(self, devices=1):
        self.is_started, self.is_capturing = False, False
        self.contexts, self.calls, self.bytes = set(), [], 0
        self.busy_until = [0] * devices
        machine = self

        class Graph:
            def capture_begin(self):
                machine.is_capturing = True

            def capture_end(self):
                machine.is_capturing = False

        class Event:
            def __init__(self, enable_timing=False):
                assert enable_timing

            def record(self, stream):
                machine.touch("record", stream.index)
                self.ns = max(clock.ns, machine.busy_until[stream.index])

            def query(self):
                machine.touch("query")
                return clock.ns >= self.ns

            def synchronize(self):
                machine.touch("wait")
                clock.ns = max(clock.ns, self.ns)

            def elapsed_time(self, end):
                assert self.query() and end.query(), "both events must be completed"
                return (end.ns - self.ns) / MS

        backend = types.ModuleType("standin")
        vars(backend).update(
            Graph=Graph,
            is_initialized=lambda: self.is_started,
            is_available=lambda: True,
            device_count=lambda: devices,
            _is_in_bad_fork=lambda: False,
            manual_seed_all=lambda _seed: None,
        )
        torch.utils.backend_registration._setup_privateuseone_for_python_backend("standin", backend)
        torch.Event = Event
        torch._C._accelerator_getDeviceIndex = lambda: self.start_runtime() or 0
        torch._C._accelerator_getStream = self.stream
        torch._C._accelerator_synchronizeDevice = self.synchronize
        torch._C._accelerator_isAllocatorInitialized = lambda: self.is_started
        torch._C._accelerator_getDeviceStats = lambda _index: {"allocated_bytes": {"all": {"current": self.bytes}}}
        if devices > 1:
            torch._C._standin_hasPrimaryContext = self.contexts.__contains__

    def start_runtime(self):
        self.is_started = True

    def stream(self, index):
        self.start_runtime()
        return types.SimpleNamespace(index=index, is_capturing=lambda: False)  # as a thread that is not capturing

    def touch(self, call, device=None):
        assert not self.is_capturing, f"a {call} has ruined the capture"
        self.calls.append(call)
        self.contexts.update({device} - {None})

    def synchronize(self, device):
        self.touch("wait", device)
        clock.ns = max(clock.ns, self.busy_until[device])

    def launch(self, device=0):
        self.is_started = True
        self.contexts.add(device)
        if not self.is_capturing:
            self.busy_until[device] = max(self.busy_until[device], clock.ns) + WORK_MS * MS

    def is_idle(self):
        return max(self.busy_until) <= clock.ns

    def is_one_launch(self, seconds):
        return seconds == WORK_MS / 1000

    def allocate(self, size):
        self.launch()
        self.bytes += size

    @contextlib.contextmanager
    def capture(self):
        graph = torch.standin.Graph()
        graph.capture_begin()
        yield
        graph.capture_end()


class Cuda:
    timer = stagetimer.Timer

    @property
    def is_started(self):
        return torch.cuda.is_initialized()

    def launch(self):
        self.events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        is_timed = not torch.cuda.is_current_stream_capturing()
        if is_timed:
            self.events[0].record()
        torch.cuda._sleep(10**9)  # cycles: long enough that it is still running when the launch has returned
        if is_timed:
            self.events[1].record()

    def is_idle(self):
        return torch.cuda.current_stream().query()

    def is_one_launch(self, seconds):
        self.events[1].synchronize()
        return seconds >= 0.9 * self.events[0].elapsed_time(self.events[1]) / 1000

    def allocate(self, size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    def capture(self):
        return torch.cuda.graph(torch.cuda.CUDAGraph())


def accelerator():
    return Cuda() if "--gpu" in sys.argv else StandIn()
