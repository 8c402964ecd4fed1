"""OpenTelemetry spans around flows. They name things, and never carry arguments or results."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from ledger.flow import Flow, Invoke
from ledger.log.lifecycle import WENT_WRONG

T = TypeVar("T")
Attributes = Mapping[str, str | int | bool | None]


def in_span(
    tracer: Any, name: str, flow: Flow[T], about: Attributes, outcome: Callable[[T], Attributes]
) -> Flow[T]:
    """The flow, inside a span. `outcome` describes how it ended."""
    from opentelemetry import trace  # Whoever has a tracer has this.

    span = tracer.start_span(f"ledger.{name}", attributes=_named(about))
    # A flow may resume in any thread, so the span is made current anew for each stretch of it.
    current = partial(trace.use_span, span, record_exception=False, set_status_on_exception=False)
    resume: Callable[[], Any] = flow.__next__
    try:
        while True:
            with current():
                try:
                    step = resume()
                except StopIteration as finished:
                    result: T = finished.value
                    break
            if isinstance(step, Invoke):
                step.within = step.within or current
            try:
                resume = partial(flow.send, (yield step))
            except BaseException as interruption:
                resume = partial(flow.throw, interruption)
        span.set_attributes(ended := _named(outcome(result)))
        if ended.get("ledger.status") in WENT_WRONG:
            span.set_status(trace.StatusCode.ERROR)
        return result
    except BaseException as error:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        span.end()


def _named(attributes: Attributes) -> Attributes:
    return {f"ledger.{name}": value for name, value in attributes.items() if value is not None}
