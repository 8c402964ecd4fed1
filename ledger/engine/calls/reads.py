"""A call of a read-only tool. It makes no effect, so only its answer is logged."""

import logging

from ledger.engine.attempts.verdicts import describe, store_result
from ledger.engine.calls.caller import Caller
from ledger.engine.calls.validate import Call
from ledger.engine.calls.writes import new_record
from ledger.engine.session import Session
from ledger.errors import InDoubt, NotApplied
from ledger.flow import Flow, Sleep
from ledger.log import contents as c
from ledger.log.effect import Outcome
from ledger.log.lifecycle import Status
from ledger.tool.declare import Tool


def read(session: Session, call: Call, tool: Tool, caller: Caller) -> Flow[Outcome]:
    yield from session.load_deps()
    assert call.hook is not None
    record = new_record(session, c.Called(tool=call.name, args=call.args, call_id=call.call_id))
    for tries in range(1, tool.attempts + 1):
        invoke, resources = session.bind(tool, call.hook, record)
        value, error = returned = yield invoke
        if error is None:
            value, error = session.services.failures.classify(tool, returned, resources)
        wants_retry = isinstance(error, NotApplied) and bool(error.retry)
        if not wants_retry or tries == tool.attempts or error.after > session.patience:
            break
        yield Sleep(max(error.after, session.backoff(tries)))
    if error is not None:
        session.services.log_failure(logging.INFO, f"{tool.name} raised.", error)
        transient = wants_retry or isinstance(error, TimeoutError | ConnectionError | InDoubt)
        return caller.answer(Status.FAILED, describe(error, resources), transient=transient)
    result, problem = store_result(value, resources)
    status = Status.FAILED if problem else Status.APPLIED
    return caller.answer(status, problem, resources.blobs, result=result)
