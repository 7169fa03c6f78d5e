"""`torch_ops=True`: runs PyTorch's profiler while a profile records, and makes one set of files of the two.

The header writes only its trace. The `stagetimer` command then merges PyTorch's trace into that, and makes the
op table, the stacks and the workbook from the result.
"""

from __future__ import annotations

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from . import _command, _log


def _run(*arguments: object) -> str:
    """Returns what the command prints."""
    command = [str(_command.path()), *map(str, arguments)]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    said = result.stderr.decode(errors="replace").strip()
    if result.returncode:
        raise RuntimeError(said or f"the stagetimer command ended with status {result.returncode}")
    return result.stdout.decode()


def _without_frames(trace: Path) -> Iterator[bytes]:
    """As in key_averages(), Python's frames are no ops: an idle thread's `wait` would head the table.

    A merged trace has its opening on the first line, then an event on each line, and then its closing.
    """
    with gzip.open(trace) if trace.suffix == ".gz" else trace.open("rb") as lines:
        yield next(lines)
        separator = b""
        for line in lines:
            if not line.startswith(b"{"):
                yield line
            elif b'"cat":"python_function"' not in line:
                yield separator + line.rstrip(b",\n")
                separator = b",\n"


class TorchOps:
    """A profile's capture, and the receiver of its files."""

    suffix = None  # PyTorch's trace is exported only when ours has been written

    def __init__(self, outputs: set[str], shapes: bool, stacks: bool, take_file: Callable[[Path], None]) -> None:
        try:
            import torch
        except ImportError as error:
            raise RuntimeError(f"torch_ops=True needs PyTorch: {error}") from None
        self._torch: Any = torch
        self._outputs, self._shapes, self._stacks, self._take_file = outputs, shapes, stacks, take_file
        self._pid = os.getpid()  # a forked worker has its own trace, but no profiler of its own
        self._profiler: Any = None
        self.merged_trace: Path | None = None
        self._check_is_free()

    def _check_is_free(self) -> None:
        if self._torch.autograd.profiler._is_profiler_enabled:
            raise RuntimeError(
                "torch_ops=True cannot run PyTorch's profiler, because it is already running; "
                "leave torch_ops out, and join the two traces with `stagetimer merge`"
            )

    def start(self, _path: str | None) -> None:
        self._check_is_free()
        options: dict[str, Any] = {"record_shapes": self._shapes, "with_stack": self._stacks}
        if "torch_npu" in sys.modules:  # PyTorch's own profiler does not see an NPU
            profilers = sys.modules["torch_npu"].profiler
        else:
            profilers = self._torch.profiler
            # By default it sees only this thread, and only this thread can stop it.
            options["experimental_config"] = profilers._ExperimentalConfig(profile_all_threads=True)
        self._profiler = profilers.profile(activities=profilers.supported_activities(), **options)
        self._profiler.start()

    def stop(self) -> None:
        if os.getpid() == self._pid:
            self._profiler.stop()

    def on_file(self, trace: Path) -> None:
        """This may run at the end of a request, which an error here must not fail."""
        profiler, self._profiler = self._profiler, None
        if profiler is None or os.getpid() != self._pid:
            self._take_file(trace)
            return
        base = str(trace).removesuffix(".gz").removesuffix(".trace.json")
        theirs, merged = Path(f"{base}.torch.json"), trace.with_name(f".merging-{trace.name}")
        try:
            profiler.export_chrome_trace(str(theirs))
            _run("merge", trace, theirs, "-o", merged)
            merged.replace(trace)
            theirs.unlink()
        except (OSError, RuntimeError) as error:
            _log.logger.error("cannot add PyTorch's ops to %s, so its own trace is kept: %s", trace, error)
            for path in filter(Path.exists, (trace, theirs)):
                self._take_file(path)
            return
        self.merged_trace = trace
        self._take_file(trace)
        try:
            self._report(trace, base)
        except (OSError, RuntimeError) as error:
            _log.logger.error("cannot make the op table, stacks or workbook of %s: %s", trace, error)

    def _report(self, trace: Path, base: str) -> None:
        files = {"--stacks": f"{base}.stacks_cpu.txt"} if "stacks" in self._outputs else {}
        files |= {"--xlsx": f"{base}.ops.xlsx"} if "workbook" in self._outputs else {}
        if files:
            rows = json.loads(self._write(trace, files))
            columns = (re.fullmatch(r"self_(.+)_time_total_us", key) for row in rows for key in row)
            for device in [column[1] for column in columns if column and column[1] != "cpu"]:
                if "stacks" in self._outputs:
                    self._write(trace, {"--device-stacks": f"{base}.stacks_{device}.txt"})
        if "table" in self._outputs and base.endswith("-rank0"):
            for line in self.op_table("name", "default", 50).splitlines():
                _log.log(0, line)

    def _write(self, trace: Path, files: dict[str, str]) -> str:
        """Returns the op table's first row as JSON."""
        row = _run("report", trace, "--json", "--limit", 1, *(word for pair in files.items() for word in pair))
        for path in files.values():
            _log.log(0, f"stagetimer: wrote {path}")
            self._take_file(Path(path))
        return row

    def op_table(self, by: str, sort: str, limit: int) -> str:
        order = () if sort == "default" else ("--sort", sort.replace("_", "-"))
        options = "--by", by, "--limit", limit, *order
        if by == "stack" or not self._stacks or self.merged_trace is None:
            return _run("report", self.merged_trace, *options)
        with tempfile.NamedTemporaryFile(suffix=".json") as ops:
            ops.writelines(_without_frames(self.merged_trace))
            ops.flush()
            return _run("report", ops.name, *options)
