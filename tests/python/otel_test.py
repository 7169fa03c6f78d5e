#!/usr/bin/env python3
"""Requests as spans, through OpenTelemetry's own SDK."""

import asyncio
import time

import stagetimer
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from support import MS, advance, fake_clock_timer, on_a_thread, python, raises, run_tests, same


def exporting(**options):
    timer, provider, exporter = fake_clock_timer(), TracerProvider(**options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    stagetimer.otel.export(timer, provider)
    return timer, provider.get_tracer("test"), exporter.get_finished_spans


def test_a_request_becomes_spans_under_its_callers_at_the_times_when_they_ran():
    timer, tracer, finished = exporting()
    before = time.time_ns()
    with tracer.start_as_current_span("caller"), timer.forward(id="42", labels={"size": "1024"}):
        after = time.time_ns()
        advance(1)
        with timer.stage("decode"):
            for _ in timer.steps(range(3)):
                with timer.op("matmul"), timer.stage("in an op"):
                    advance(10)
                timer.count("tokens", 2)
            same(finished(), ())
        with timer.stage("upload"):
            advance(4)
    spans = {span.name: span for span in finished()}
    names = {span.context.span_id: span.name for span in finished()}
    began = spans["forward"].start_time
    shape = {
        name: (names[span.parent.span_id], (span.start_time - began) / MS, (span.end_time - began) / MS)
        for name, span in spans.items()
        if name != "caller"
    }
    expected = {"forward": ("caller", 0, 35), "decode": ("forward", 1, 31), "step": ("decode", 1, 31)}
    same((shape, len(finished())), (expected | {"in an op": ("step", 1, 31), "upload": ("forward", 31, 35)}, 6))
    assert before <= began <= after
    same(
        dict(spans["forward"].attributes),
        {
            "gen_ai.request.id": "42",
            "stagetimer.pipeline": "Flux",
            "stagetimer.outcome": "succeeded",
            "stagetimer.label.size": "1024",
            "stagetimer.value.tokens": 6,
        },
    )
    same([spans["step"].attributes[f"stagetimer.{key}"] for key in ("calls", "total_seconds")], [3, 0.03])
    same(spans["decode"].attributes["stagetimer.value.tokens"], 6)


async def test_each_request_goes_under_the_span_that_it_started_in_wherever_it_finishes():
    timer, tracer, finished = exporting()

    async def handle(name):
        with tracer.start_as_current_span(name):
            request = timer.request(name)
        await asyncio.sleep(0)
        with request.begin("queue"):
            advance(1)
        on_a_thread(request.finish)
        request.finish()

    await asyncio.gather(handle("a"), handle("b"))
    names = {span.context.span_id: span.name for span in finished()}
    parents = [
        (span.attributes.get("gen_ai.request.id"), names[span.parent.span_id]) for span in finished() if span.parent
    ]
    same(parents, [(None, "forward"), ("a", "a"), (None, "forward"), ("b", "b")])


def test_failed_and_dropped_requests_are_exported_and_a_joined_forward_is_not():
    timer, _, finished = exporting()
    with raises(ValueError), timer.forward(), timer.forward():
        raise ValueError
    timer.request()
    roots = [span for span in finished() if not span.parent]
    got = [(span.attributes["stagetimer.outcome"], span.status.status_code) for span in roots]
    same(got, [("failed", StatusCode.ERROR), ("cancelled", StatusCode.UNSET)])


def test_a_request_that_is_not_sampled_or_not_timed_makes_no_spans_of_its_stages():
    asked = []

    class Never(sampling.StaticSampler):
        def should_sample(self, parent, trace_id, name, *arguments, **options):
            asked.append(name)
            return super().should_sample(parent, trace_id, name, *arguments, **options)

    timer, _, finished = exporting(sampler=Never(sampling.Decision.DROP))
    with timer.forward(), timer.stage("decode"):
        pass
    same((asked, finished()), (["forward"], ()))

    timer, _, finished = exporting()
    timer.set_enabled(False)
    timer.forward().call(int)
    same(finished(), ())


def test_the_global_provider_is_used_also_if_it_is_set_later():
    program = """
        import stagetimer
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        timer = stagetimer.Timer()
        stagetimer.otel.export(timer)
        timer.forward(id="early").call(int)
        trace.set_tracer_provider(TracerProvider())
        trace.get_tracer_provider().add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
        timer.forward(id="late").call(int)"""
    printed = python(program)
    assert '"gen_ai.request.id": "late"' in printed and "early" not in printed, printed


run_tests(globals())
