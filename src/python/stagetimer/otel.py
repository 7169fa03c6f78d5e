"""Gives requests to OpenTelemetry as spans. It needs the package opentelemetry-api."""

import collections
import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _core
from ._requests import Request, Stage
from ._timer import Timer, checked

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer, TracerProvider

__all__ = ["export"]


def export(timer: Timer, tracer_provider: "TracerProvider | None" = None) -> None:
    """From now on, each of the timer's requests that is sampled becomes spans when it finishes. They go under the span
    that was current when the request started, and to the global tracer provider unless another is given.

    The span `forward` has `gen_ai.request.id`, `stagetimer.pipeline`, `stagetimer.outcome`, `stagetimer.label.*` and
    `stagetimer.value.*`. Each stage is one span, from its first start to its last end, with `stagetimer.calls` and
    `stagetimer.total_seconds`. Ops are left out.
    """
    from opentelemetry import context, trace

    pipeline = checked(timer).name
    if tracer_provider is not None and not hasattr(tracer_provider, "get_tracer"):
        raise TypeError(f"tracer_provider must be a TracerProvider, not {type(tracer_provider).__name__}")
    tracer = trace.get_tracer("stagetimer", _core.VERSION, tracer_provider)

    def on_start() -> Callable[[Request], None]:
        return functools.partial(_export_request, tracer, pipeline, time.time_ns(), context.get_current())

    _core.watch(timer, on_start)


def _export_request(tracer: "Tracer", pipeline: str, began_ns: int, caller: "Context", request: Request) -> None:
    from opentelemetry.trace import StatusCode

    if not _core.tree(request):  # the timer is switched off
        return
    root = tracer.start_span("forward", caller, attributes={"stagetimer.pipeline": pipeline}, start_time=began_ns)
    if not root.is_recording():
        return
    dump = request.dump()
    values: dict[str, dict[str, float]] = dump.get("values", {})
    root.set_attributes({"gen_ai.request.id": dump["request_id"], "stagetimer.outcome": dump["outcome"]})
    root.set_attributes({f"stagetimer.label.{key}": value for key, value in dump.get("labels", {}).items()})
    names = dict.fromkeys(name for of_stage in values.values() for name in of_stage)
    root.set_attributes({f"stagetimer.value.{name}": request.value("forward", name) for name in names})
    if dump["outcome"] == "failed":
        root.set_status(StatusCode.ERROR)
    tree = request.tree()
    _export_stages(tracer, root, began_ns, tree, values)
    lengths = (row["total_ns"] for row in tree if _is_request(row))
    root.end(began_ns + next(lengths, round(dump["total_duration_ms"] * 1e6)))


def _is_request(row: Stage) -> bool:
    return row["depth"] == 0 and row["name"] == "forward"


def _export_stages(
    tracer: "Tracer", root: "Span", began_ns: int, tree: list[Stage], values: dict[str, dict[str, float]]
) -> None:
    from opentelemetry.trace import set_span_in_context

    paths = collections.Counter(row["name"] for row in tree)
    parents = [root]  # for each depth
    for row in tree:
        del parents[row["depth"] + 1 :]
        if _is_request(row) or "op" in row["flags"] or not row["calls"]:
            parents.append(parents[-1])
            continue
        attributes: dict[str, Any] = {
            "stagetimer.calls": row["calls"],
            "stagetimer.total_seconds": row["total_ns"] / 1e9,
        }
        if row["batch_size"]:
            attributes["stagetimer.batch_size"] = row["batch_size"]
        if "device_timed" in row["flags"]:
            attributes["stagetimer.device_seconds"] = row["device_ns"] / 1e9
        if paths[row["name"]] == 1:  # values are known by the stage's name, not by its path
            attributes |= {f"stagetimer.value.{name}": value for name, value in values.get(row["name"], {}).items()}
        parent = set_span_in_context(parents[-1])
        span = tracer.start_span(
            row["name"], parent, attributes=attributes, start_time=began_ns + row["first_start_ns"]
        )
        span.end(began_ns + row["last_end_ns"])
        parents.append(span)
