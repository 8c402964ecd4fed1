"""HTTP tools, against servers on loopback."""

import base64
import json
import socket
import time
from datetime import date, timedelta
from email.utils import formatdate
from functools import partial
from operator import sub
from urllib.parse import parse_qs, unquote, urlsplit

import httpx
import httpx2
import pytest

from ledger import InDoubt, InvalidTool, InvalidValue, Ledger, NotApplied, Settings
from ledger.testing import Kill, assert_survives_kills
from ledger.tools import Api, Request, classify
from tests.support.shop import statuses
from tests.support.web import DROP, STRIPE_KEY, Payments, charge_tool, localstripe, stripe_tool


@pytest.fixture
def server():
    with Payments() as server:
        yield server


@pytest.fixture
def closed_port():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{ours.getsockname()[1]}"


@pytest.mark.parametrize(("keys", "doubts"), [("ietf", []), (None, list(Kill))])
@pytest.mark.usefixtures("quick_kills")
def test_it_survives_kills(server, keys, doubts):
    tool = partial(charge_tool, server.url, keys)
    assert_survives_kills(tool, {}, observe=lambda: server.balance, doubts=doubts)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_kills")
def test_a_stripe_charge_and_refund_survive_kills():
    with localstripe() as url, httpx.Client(base_url=url, headers=STRIPE_KEY, timeout=60) as stripe:
        card = {"number": "4242424242424242", "exp_month": 12, "exp_year": 2099, "cvc": "123"}
        token = stripe.post("/tokens", json={"card": card}).json()["id"]
        customer = stripe.post("/customers", json={"source": token}).json()["id"]

        def totals():
            lists = (stripe.get(f"/{each}?limit=100").json() for each in ("charges", "refunds"))
            return [sum(each["amount"] for each in listed["data"]) for listed in lists]

        args = {"customer": customer, "cents": 500}
        assert_survives_kills(partial(stripe_tool, url), args, observe=lambda: sub(*totals()))
        assert totals() == [2000, 2000]


@pytest.mark.parametrize(("keys", "form"), [("stripe", "{}"), ("ietf", '"{}"')])
def test_a_lost_reply_is_resent_under_its_key(server, call, back, keys, form):
    server.faults += [DROP, None, DROP]
    effect = call(charge_tool(server.url, keys)).effect
    assert (effect.result, server.balance) == ({"id": "ch/0", "cents": 500}, 500)
    assert (back().clean, server.balance) == (True, 0)
    sent = [effect.key] * 2 + [effect.undo_key] * 2
    assert [each.key for each in server.requests] == [form.format(each) for each in sent]


@pytest.mark.parametrize(
    ("fault", "status", "requests"),
    [
        (DROP, "in_doubt", 1),
        ((500, {}, ""), "in_doubt", 1),
        ((503, {"Retry-After": 0}, ""), "in_doubt", 1),
        ((408, {}, ""), "in_doubt", 1),
        ((307, {"Location": "/elsewhere"}, ""), "in_doubt", 1),
        ((200, {"Content-Length": 99}, "cut"), "in_doubt", 1),
        ((200, {"Content-Type": "application/json"}, "not json"), "applied", 1),
        ((200, {}, "x" * 9_000_000), "applied", 1),
        ((202, {}, ""), "in_doubt", 1),
        ((400, {}, ""), "failed", 1),
        ((429, {"Stripe-Should-Retry": "false"}, ""), "failed", 1),
        ((409, {}, ""), "failed", 1),
        ((429, {}, ""), "applied", 2),
        ((429, {"Retry-After": 3600}, ""), "failed", 1),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_an_answer_proves_without_keys(server, call, fault, status, requests):
    server.faults.append(fault)
    assert (call(charge_tool(server.url)).status, len(server.requests)) == (status, requests)


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ((409, {}, ""), "applied"),
        ((401, {}, ""), "in_doubt"),
        ((202, {}, ""), "in_doubt"),
        ((410, {}, ""), "in_doubt"),
        ((400, {"Idempotent-Replayed": "true"}, ""), "failed"),
        ((402, {}, ""), "failed"),
    ],
)
def test_only_the_keys_own_answer_clears_a_doubt(server, call, answer, status):
    server.faults += [(500, {}, ""), answer, *[answer] * (status == "in_doubt")]
    assert call(charge_tool(server.url, "stripe")).status == status


@pytest.mark.parametrize("as_date", [False, True])
def test_a_resend_waits_for_retry_after(server, tmp_path, clock, as_date):
    wait = formatdate(time.time() + 600, usegmt=True) if as_date else 600
    server.faults.append((503, {"Retry-After": wait}, ""))
    with Ledger(tmp_path / "own.db", settings=Settings(clock=clock)) as ledger:
        run = ledger.run("r")
        run.call(charge_tool(server.url, "ietf"))
        clock.advance(400)
        assert run.recover() == []
        clock.advance(200)
        assert statuses(run.recover()) == ["applied"]


@pytest.mark.parametrize("client", [httpx, httpx2])
def test_the_classifier_tells_not_sent_from_maybe_applied(server, closed_port, client):
    def outcome_of(url, **options):
        try:
            return type(classify(client.post(url, **options).raise_for_status()))
        except Exception as error:
            return type(classify(error))

    server.faults += [None, DROP, (422, {}, ""), (303, {"Location": "/b"}, ""), (404, {}, "")]
    found = [outcome_of(server.url, follow_redirects=True) for _ in range(4)]
    assert found == [type(None), InDoubt, NotApplied, InDoubt]
    assert outcome_of(closed_port) is NotApplied
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert outcome_of(url, timeout=client.Timeout(10, read=0.05)) is InDoubt


def test_an_unreachable_server_is_a_failure_and_no_doubt(closed_port, call):
    assert statuses(call(charge_tool(closed_port)).effect.history) == ["running", "failed"] * 3


@pytest.mark.parametrize(
    "text", ["a/b?c=d#e", "@other.example", "{}", "é &x=1", "a\r\nX-Y: 1", "%2F"]
)
def test_a_models_text_stays_data(server, call, text):
    @Api(f"{server.url}/v1/").tool
    def post(text: str):
        return Request(
            "POST",
            "/a/{}/b",
            text,
            query={"q": text, "none": None},
            json={"t": text, "d": date.min},
        )

    call(post, text=text).unwrap()
    path, query = urlsplit((request := server.requests[0]).path)[2:4]
    assert [unquote(each) for each in path.split("/")] == ["", "v1", "a", text, "b"]
    assert (parse_qs(query), json.loads(request.body)) == (
        {"q": [text]},
        {"t": text, "d": "0001-01-01"},
    )


@pytest.mark.parametrize("order", ["", ".", "..", "../admin", "..\\admin"])
def test_a_value_cannot_climb_the_path(server, call, order):
    assert (call(charge_tool(server.url), order=order).status, server.requests) == ("failed", [])


def test_credentials_never_reach_the_log(server, ledger, call, caplog):
    caplog.set_level("INFO", "ledger")
    basic = "Basic " + base64.b64encode(b"user:secret-password").decode()
    api = Api(server.url, headers={"Authorization": basic}, credentials={"X-Key": "secret/key"})

    @api.tool(repeatable=True)
    def ping(end: str = ""):
        return Request("POST", "/", credentials={"X-Run": f"Bearer secret-of-run{end}"})

    echo = '{"you sent": ["secret-password", "secret\\/key"], "secret-of-run": "%s"}' % basic  # noqa: UP031
    server.faults += [
        (code, {"Content-Type": "application/json"}, echo) for code in (200, 401, 500)
    ]
    outcomes = [call(ping), call(ping), call(ping), call(ping, end="\n")]
    assert statuses(outcomes) == ["applied", "failed", "in_doubt", "failed"]
    assert server.requests[0].headers["X-Key"] == "secret/key"
    logged = (repr(ledger.events("trip")) + caplog.text).replace("[secret]", "")
    assert "you sent" in logged
    assert not any(each in logged for each in ("secret-", "secret/", basic))


def test_an_undo_with_if_match_stops_at_a_changed_resource(server, call, back):
    server.faults += [None, (412, {}, "")]
    call(charge_tool(server.url))
    (flagged,) = back().flagged
    assert (flagged.status, "has changed" in flagged.error) == ("undo_failed", True)


def test_a_read_is_retried_and_a_failed_look_up_proves_nothing(server, call):
    api = Api(server.url, keys="stripe")
    read = api.tool(lambda: Request("GET", "/"), name="read", read_only=True)
    server.faults += [(500, {}, ""), (200, {}, "text"), (404, {}, ""), (200, {}, "x" * 9_000_000)]
    assert (call(read).result, server.requests[0].key) == ("text", None)
    for reason in ("404", "over 8 MiB"):
        with pytest.raises(InDoubt, match=reason):
            api.look_up(Request("GET", "/"))


@pytest.mark.parametrize(
    ("code", "statuses_"),
    [
        (200, ["applied", "undone", "undo_in_doubt"]),
        (404, ["failed", "undo_in_doubt", "undone"]),
        (410, ["in_doubt", "undo_in_doubt", "undone"]),
        (202, ["in_doubt", "undo_in_doubt", "undo_in_doubt"]),
        (403, ["in_doubt", "undo_in_doubt", "undo_in_doubt"]),
    ],
)
def test_a_declared_look_up_settles_a_doubt(server, run, call, code, statuses_):
    api, found = Api(server.url), []
    for number, gone in enumerate([None, False, True]):
        lag = 0 if gone is None else 30
        post = api.tool(lambda: Request("POST", "/"), name=f"post{number}", lag=lag)
        api.check(post)(lambda: Request("GET", "/"))
        api.undo(post)(lambda: Request("POST", "/"))
        api.check_undo(post, gone=bool(gone))(lambda: Request("GET", "/"))
        server.faults[:] = [*[None] * (gone is not None), DROP, (code, {}, "")]
        effect = call(post).effect
        if gone is not None:
            run.undo(effect)
        found.append(run.effects[-1].status)
    assert found == statuses_


def answers(*codes):
    return [(code, {}, "") for code in codes]


def looked_up_tool(url):
    api = Api(url)
    post = api.tool(lambda: Request("POST", "/"), name="post", lag=0)
    api.check(post)(lambda: Request("GET", "/"))
    api.undo(post)(lambda: Request("POST", "/"))
    api.check_undo(post, gone=True)(lambda: Request("GET", "/"))
    return post


def test_what_was_accepted_stays_in_doubt_until_a_look_up_shows_it(server, run, call):
    server.faults += answers(202, 404, 404, 200)
    effect = call(looked_up_tool(server.url)).effect
    assert (effect.status, run.recover()) == ("in_doubt", [])
    assert statuses(run.recover()) == ["applied"]

    server.faults += answers(202, 200, 404)
    assert run.undo(effect).status == "undo_in_doubt"
    assert (statuses(run.recover()), len(server.requests)) == (["undone"], 7)


def test_erasing_the_body_of_a_202_does_not_let_it_be_sent_again(server, ledger, run, call):
    server.faults += [(202, {}, "Queued for ann@example.com"), *answers(404, 404)]
    call(looked_up_tool(server.url))
    run.close()
    assert ledger.erase(containing="ann@example.com").events
    ledger.work(once=True)
    assert (statuses(ledger.effects()), len(server.requests)) == (["in_doubt"], 3)


def test_stripes_test_mode_is_another_destination():
    def name_with(key):
        return Api(
            "https://api.example", credentials={"Authorization": f"Bearer {key}"}
        ).destination

    assert name_with("sk_test_1") == name_with("rk_test_2") != name_with("sk_live_1")


def test_an_accepted_call_does_not_keep_a_lost_undo_from_being_sent_again(server, run, call):
    server.faults += [*answers(202, 200), DROP, *answers(200, 204)]
    assert run.undo(call(looked_up_tool(server.url)).effect).status == "undone"


def test_a_server_whose_202_means_done_can_be_vouched_for(server, call, back):
    server.faults += [(202, {"Content-Type": "application/json"}, '{"id": "a"}'), *answers(202)]
    assert call(charge_tool(server.url, done_on_202=True)).status == "applied"
    assert back().clean


@pytest.mark.parametrize(("call_gets", "verdict"), [([201], "drifted"), ([500, 404], "unknown")])
def test_a_reconciliation_takes_410_for_gone_since(server, ledger, call, call_gets, verdict):
    server.faults += answers(*call_gets, 410)
    call(looked_up_tool(server.url))
    assert [each.verdict for each in ledger.reconcile()] == [verdict]


def test_no_library_logs_a_secret_of_the_url(server, call, caplog):
    caplog.set_level("DEBUG")
    token = "bot4711:AAHdqTcvCH1vGWJxfSeofSAs"
    api = Api(f"{server.url}/{token}", query_credentials={"key": "secret-key"})
    call(api.tool(lambda: Request("POST", "/send"), name="post")).unwrap()
    assert server.requests[0].path == f"/{token}/send?key=secret-key"
    assert "/send" in caplog.text
    assert not any(each in caplog.text for each in (token, "secret-key"))


@pytest.mark.parametrize("returned", [Request("POST", "/"), NotApplied("no")], ids=repr)
def test_what_was_meant_to_be_sent_or_raised_is_no_evidence(server, call, back, returned):
    post = Api(server.url).tool(lambda: Request("POST", "/"), name="post", repeatable=True)
    post.undo(post.check(lambda: returned))
    server.faults += [None, DROP]
    call(post), call(post)
    flagged = back().flagged
    assert statuses(flagged) == ["undo_in_doubt", "in_doubt"]
    assert "It returned" in flagged[0].error


def test_an_undo_cannot_be_resent_to_a_server_without_keys(server):
    charge = Api(server.url, keys="stripe").tool(lambda: Request("POST", "/"), name="charge")
    for other in ({}, {"keys": "ietf", "key_lifetime": timedelta(hours=1)}):
        with pytest.raises(InvalidTool, match="does not honour keys"):
            Api(server.url, **other).undo(charge)


def test_a_conflict_under_a_new_key_is_a_failure(server, call):
    server.faults += [(409, {}, "")] * 3
    assert call(charge_tool(server.url, "ietf")).status == "failed"


def test_secrets_in_the_query_and_in_cookies_are_taken_out(server, call):
    cookie = {"Cookie": "a=secret-one; b=secret-two"}
    api = Api(server.url, headers=cookie, query_credentials={"key": "secret-three"})
    server.faults.append((200, {}, "secret-one secret-three"))
    read = api.tool(lambda: Request("GET", "/"), name="read", read_only=True)
    assert (call(read).result, server.requests[0].path) == (
        "[secret] [secret]",
        "/?key=secret-three",
    )


@pytest.mark.parametrize(
    ("declare", "error"),
    [
        (lambda: Api("api.example.com"), "base URL"),
        (lambda: Api("https://me:pw@example.com"), "credentials="),
        (lambda: Api("https://example.com", keys="ietf"), "key_lifetime="),
        (lambda: Api("https://example.com", keys="yes", key_lifetime=timedelta(1)), "must be"),
        (lambda: Api("https://example.com", credentials={"X-Key": None}), "X-Key must be"),
        (lambda: Request("GET", "https://example.com/"), "must start with /"),
        (lambda: Request("GET", "/a/{}"), "one {} for each"),
        (lambda: Request("GET", "/", headers={"Host": "example.com"}), "cannot be set"),
        (lambda: Request("POST", "/", form={"a": {"b": 1}}), "is nested"),
    ],
)
def test_a_bad_declaration_names_the_fix(declare, error):
    with pytest.raises((InvalidTool, InvalidValue), match=error):
        declare()
