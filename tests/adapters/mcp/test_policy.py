"""Reading a policy. Each mistake is reported at start, with its key."""

from pathlib import Path

import pytest

from ledger import InvalidValue
from ledger.adapters.mcp.expressions import Expression, Template, Unanswerable
from ledger.adapters.mcp.policy import ServerPolicy
from tests.adapters.mcp import unreliable

SHOP = {each.__name__: unreliable.describe(each) for each in unreliable.shop(Path())}
REFUND = "undo.tool = 'refund'\nundo.args.order = '{{ args.order }}'\nundo.unchanged = true\n"
LOOK = "check.look.tool = 'list_charges'\n"

IN_A_RULE = [
    ("stagd = true", "stagd: There is no such key. Did you mean staged?"),
    ("staged = 'yes'", "staged: It must be true or false"),
    ("lag = '5'", "lag: It must be a number of seconds"),
    ("lag = -1", "lag: Input should be greater than or equal to 0."),
    ("timeout = inf", "timeout: Input should be a finite number."),
    ("approval = 1", "approval: It must be true, false or an expression"),
    ("approval = 'args.cents >'", "approval: 'args.cents >' is not an expression"),
    ("approval = 'cents > 5'", "approval: cents is not known here."),
    ("approval = 'args.cent > 5'", "approval: charge has no argument cent. Did you mean cents?"),
    ("approval = '{{ args.cents > 5 }}'", "approval: Write this expression without {{ }}"),
    ("approval = 'open(args.order)'", "approval: open is not known here."),
    ("approval = 'args.order.format()'", "approval: There is no method format."),
    ("approval = 'args.cents > 5, args.order'", "approval: 'args.cents > 5, args.order' would"),
    (LOOK + "check.applied = 'c == key for c in now'", "check.applied: 'c == key for c in now' w"),
    ("target = 'id'", "target: charge has no argument id."),
    ("target = 'order, cents'", "target: charge has no argument order, cents."),
    ("not_applied = ['ok', '(']", "not_applied[1]: '(' is not a regular expression"),
    ("not_applied = '.*'", "not_applied: '.*' matches an error that says nothing."),
    ("read_only = true\nstaged = true", "staged: A read-only tool has no use for it."),
    ("once = true\nrepeatable = true", "once: A tool cannot be both"),
    ("add_args.key = '{{ key }}'", "add_args: charge has no argument key."),
    ("undo = 'refund'", "undo: It must be a table."),
    ("undo.tool = 'refund'", "undo.unchanged: An undo compares before it writes"),
    (
        REFUND + "undo.neddless = true",
        "undo.neddless: There is no such key. Did you mean needless?",
    ),
    (REFUND.replace("'refund'", "'refnd'"), "undo.tool: The server has no tool refnd."),
    (REFUND.replace("'refund'", "'list_charges'"), "undo.tool: list_charges is read-only"),
    (REFUND.replace("args.order =", "args.reference ="), "undo.args: refund needs the argument"),
    (REFUND.replace("{{ args.order }}", "{args.order}"), "undo.args: '{args.order}' would be sent"),
    (REFUND.replace("{{ args.order }}", "{{ before }}"), "undo.args: before is what prepare finds"),
    (REFUND + "undo.args.reference = 2026-01-01", "undo.args: JSON has no date."),
    (REFUND + "idempotent = true", "undo.args: An idempotent tool's undo is sent again"),
    (LOOK, "check: It needs applied, not_applied or both"),
    (LOOK + "check.applied = 'result in now'", "check.applied: result is not known yet here."),
    ("check.applied = true", "check.look: It is missing"),
    ("prepare.tool = 'send_mail'", "prepare.tool: send_mail may write."),
    ("prepare = [{ tool = 'list_charges' }, { arg = 1 }]", "prepare[1].arg: There is no such key."),
]
IN_THE_FILE = [
    ("[tool.charge]", "tool: There is no such key. Did you mean tools?"),
    ("[tools.'a.b']", 'tools."a.b": The server has no such tool.'),
    ("[[tools]]", "tools: It must be a table."),
    ("defaults.once = true", "defaults.once: There is no such key."),
    ("defaults.read_only = true", "defaults.read_only: It would hide every write."),
    ("defaults.approval = 'args.cents > 5'", "defaults.approval: refund has no argument cents."),
    ("extends = 'files'", "extends: It is not shipped."),
    ("\n[tools.charge", "is not valid TOML: Expected ']'"),
    ("[defaults]\nlag =\xa05", r"That line is 'lag =\xa05'."),
    ("# Nothing yet.", "is empty."),
]


@pytest.mark.parametrize(
    ("toml", "said"),
    [(f"[tools.charge]\n{t}", f"tools.charge.{said}") for t, said in IN_A_RULE] + IN_THE_FILE,
)
def test_a_mistake_is_reported_with_its_key(site, toml, said):
    with pytest.raises(InvalidValue) as raised:
        ServerPolicy(site.policy(toml)).check_against(SHOP)
    assert f" {said}" in str(raised.value)


def test_an_idempotent_tools_undo_may_carry_its_own_key(site):
    toml = f"[tools.charge]\nidempotent = true\n{REFUND}undo.args.reference = '{{{{ undo_key }}}}'"
    assert ServerPolicy(site.policy(toml)).rule(SHOP["charge"]).idempotent


def test_a_file_reads_as_windows_saves_it_or_says_why_not(tmp_path):
    path, toml = tmp_path / "policy.toml", "[tools.charge]\r\nnot_applied = 'refusée'\r\n"
    with pytest.raises(InvalidValue, match=r"No such file.* one of: filesystem, git, memory"):
        ServerPolicy(str(path))
    path.write_bytes(toml.encode("utf-8-sig"))
    assert ServerPolicy(str(path)).rule(SHOP["charge"]).not_applied[0].pattern == "refusée"
    for encoding in ("utf-16", "cp1252"):
        path.write_bytes(toml.encode(encoding))
        with pytest.raises(InvalidValue, match="is not UTF-8"):
            ServerPolicy(str(path))


def test_extending_replaces_a_rules_keys_and_keeps_the_rest(site):
    toml = "extends = 'filesystem'\ndefaults.lag = 9\ntools.write_file.approval = true"
    rule = ServerPolicy(site.policy(toml)).rule({"name": "write_file"})
    assert (rule.may_need_approval, rule.lag, rule.serial) == (True, 9, True)
    assert rule.undo.tool == "write_file"


def test_a_hint_does_not_make_a_reader_of_a_tool_that_the_policy_treats_as_a_writer(site):
    assert ServerPolicy().rule(SHOP["list_charges"]).read_only
    assert not ServerPolicy().rule(SHOP["charge"]).read_only
    for toml in ("tools.list_charges.staged = true", "defaults.read_only = false"):
        assert not ServerPolicy(site.policy(toml)).rule(SHOP["list_charges"]).read_only


def test_data_keeps_its_type_and_is_never_a_template():
    template = Template({"n": "{{ args.n }}", "text": "{{ args.text }} of {{ args.n }}"})
    filled = template({"args": {"n": [5], "text": "{{ key }}"}, "key": "secret"})
    assert filled == {"n": [5], "text": "{{ key }} of [5]"}


def test_groups_are_lists_as_in_the_log():
    assert Expression("findall('(a)(b)', reply)")({"reply": "ab"}) == [["a", "b"]]


@pytest.mark.parametrize("text", ["not now.chargs", "now.__class__"])
def test_a_missing_field_has_no_value(text):
    with pytest.raises(Unanswerable, match="there is no field"):
        Expression(text)({"now": {"charges": []}})


@pytest.mark.parametrize(
    ("spec", "repeatable"),
    [
        ({"name": "read_note"}, True),
        ({"name": "webSearch"}, True),
        ({"name": "weather", "description": "Gets the weather."}, True),
        ({"name": "get_or_create_user"}, False),
        ({"name": "send_note"}, False),
        ({"name": "thread"}, False),
        ({"name": "read_note", "annotations": {"readOnlyHint": False}}, False),
    ],
)
def test_a_read_with_no_hints_may_be_repeated_but_is_still_logged_as_a_write(spec, repeatable):
    rule = ServerPolicy(None).rule(spec)
    assert (rule.repeatable, rule.read_only) == (repeatable, False)
