"""Logging, and spans as the OpenTelemetry SDK records them."""

import logging

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from ledger import CallMismatch, tool
from tests.support.shop import LOST_REPLY, order


@pytest.fixture
def spans():
    return InMemorySpanExporter()


@pytest.fixture
def tracer(spans):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    return provider.get_tracer("test")


def test_spans_nest_from_the_backtrack_down_to_the_undos_own(connect, shop, tracer, spans):
    def request():
        tracer.start_span("request").end()

    charge = tool(shop.hook(request), name="charge")
    charge.undo(shop.hook(request))
    run = connect(tracer=tracer).run("trip")
    effect = run.call(charge).effect
    run.backtrack("start", reason="private")

    ended = spans.get_finished_spans()
    names = {each.context.span_id: each.name for each in ended}
    assert [(each.name, each.parent and names[each.parent.span_id]) for each in ended] == [
        ("request", "ledger.call"),
        ("ledger.call", None),
        ("request", "ledger.undo"),
        ("ledger.undo", "ledger.backtrack"),
        ("ledger.backtrack", None),
    ]
    who = {"ledger.run": "trip", "ledger.actor": "agent"}
    what = {"ledger.tool": "charge", "ledger.effect": effect.id, "ledger.status": "undone"}
    assert ended[3].attributes == who | what
    counts = {"ledger.target": 0, "ledger.abandoned": 1, "ledger.flagged": 0}
    assert ended[4].attributes == who | counts


def test_trouble_marks_a_span_and_no_argument_is_in_it(connect, shop, tracer, spans):
    run = connect(tracer=tracer).run("trip")
    shop.fail("charge", LOST_REPLY)
    run.call(shop.tool(), order("private"), call_id="a")
    with pytest.raises(CallMismatch):
        run.call("charge", order("other"), call_id="a")
    run.call(shop.mail(), order("another private"), after=[])
    run.commit()
    ended = spans.get_finished_spans()
    assert [(each.name, each.status.is_ok) for each in ended] == [
        ("ledger.call", False),
        ("ledger.call", False),
        ("ledger.call", True),
        ("ledger.deliver", True),
    ]
    assert not any("private" in each.to_json() for each in ended)


def test_the_logger_has_each_change_and_each_backtrack(run, shop, caplog):
    caplog.set_level(logging.INFO, "ledger")
    target = run.checkpoint("choose")
    id = run.call(shop.tool(), order(7)).effect.id
    run.backtrack("choose", reason="sold\nout")
    assert f"Run 'trip' backtracked to 'choose' (offset {target}): 'sold\\nout'" in caplog.messages
    assert (
        caplog.messages[-1]
        == f"Effect {id} (charge) of run 'trip': happened by 'agent', now undone"
    )
