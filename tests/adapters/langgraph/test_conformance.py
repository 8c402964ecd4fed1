"""LangGraph's own suite for checkpointers, on both databases."""

import asyncio

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from ledger import Ledger
from ledger.adapters.langgraph import LedgerSaver

pytestmark = pytest.mark.slow


def test_all_81_conformance_tests_pass(where):
    with Ledger(where) as ledger:

        @checkpointer_test(name="LedgerSaver")
        async def saver():
            yield LedgerSaver(ledger)

        results = asyncio.run(validate(saver)).results
        assert ledger.verify().problems == []

    assert [failure for each in results.values() for failure in each.failures] == []
    assert {name: each.tests_passed for name, each in results.items()} == {
        "put": 17,
        "put_writes": 10,
        "get_tuple": 10,
        "list": 16,
        "delete_thread": 5,
        "delete_for_runs": 7,
        "copy_thread": 8,
        "prune": 8,
    }
    assert sum(each.tests_passed for each in results.values()) == 81
