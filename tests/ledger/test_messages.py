"""One reader for the messages of every provider and framework."""

import pytest

from ledger import Ledger, tool
from ledger.messages import NOTICE_HEADING, is_restated_notice, parts_of, user_text

CALL = {"name": "pay", "arguments": "{}"}


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (
            {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": CALL}]},
            {"role": "tool", "tool_call_id": "1", "content": "Paid."},
        ),
        (
            {"type": "function_call", "id": "fc", "call_id": "1", **CALL},
            {"type": "function_call_output", "call_id": "1", "output": "Paid."},
        ),
        (
            {"part_kind": "tool-call", "tool_name": "pay", "args": "{}", "tool_call_id": "1"},
            {"part_kind": "tool-return", "content": "Paid.", "tool_call_id": "1"},
        ),
    ],
)
def test_a_call_and_its_result_read_the_same_in_every_shape(call, result):
    assert [part[:5] for part in parts_of([call, result])] == [
        ("assistant", "{}", "pay", "1", None),
        ("tool", "Paid.", None, None, "1"),
    ]


def test_other_calls_and_approvals_are_paired_and_kept_whole():
    items = [
        {"type": "shell_call", "call_id": "1"},
        {"type": "shell_call_output", "call_id": "1"},
        {"type": "mcp_approval_request", "id": "2", **CALL},
        {"type": "mcp_approval_response", "approval_request_id": "2"},
    ]
    parts = list(parts_of(items))
    assert [part.content for part in parts] == items
    assert [part.asks for part in parts] == ["1", None, "2", None]
    assert [part.answers for part in parts] == [None, "1", None, "2"]


def test_a_users_text():
    block = {"type": "input_text", "text": "Hi."}
    said = [user_text({"role": "user", "content": e}) for e in ("Hi.", [block], [block, block])]
    assert said == ["Hi.", "Hi.", None]
    assert user_text({"role": "assistant", "content": "Hi."}) is None


def test_the_engines_notices_are_told_apart_by_whether_a_rewrite_repeats_them(tmp_path):
    pay = tool(lambda: None, name="pay")
    pay.undo(lambda: None)
    with Ledger(tmp_path / "agent.db", [pay]) as ledger, ledger.run("trip") as run:
        run.call(pay)
        run.append("Paid.")
        run.checkpoint("paid")
        run.backtrack("start", reason="no")
        tried = run.take_notice()
        run.backtrack("paid", reason="yes")
        lost = run.take_notice()
        effect = run.call(pay, again=True).effect
        run.append("Paid again.")
        run.undo(effect)
        changed = run.take_notice()
    notices = [tried, lost, changed]
    assert all(each.startswith(NOTICE_HEADING) for each in notices)
    assert [is_restated_notice(each) for each in notices] == [True, False, False]
