"""The mail tool, against aiosmtpd on loopback."""

import email
import email.policy
import ssl
from contextlib import ExitStack
from functools import partial

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from ledger import InvalidTool
from ledger.testing import Kill, assert_survives_kills
from ledger.tools import Smtp
from tests.support.postgres import free_port
from tests.support.shop import statuses

MAIL = {"to": "ana@example.com", "subject": "Booked", "body": "See you."}


class PostOffice:
    """`faults` has, for a command, the replies to give instead. "drop" drops the connection."""

    def __init__(self):
        self.delivered, self.faults, self.port = [], {}, free_port()

    def fault(self, command, server):
        fault = self.faults[command].pop(0) if self.faults.get(command) else None
        if fault == "drop":
            server.transport.abort()
        return fault

    async def handle_RCPT(self, server, session, envelope, address, options):
        if not (fault := self.fault("RCPT", server)):
            envelope.rcpt_tos.append(address)
        return fault or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if (fault := self.fault("DATA", server)) in (None, "drop"):
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            self.delivered.append((envelope.rcpt_tos, message))
        return fault or "250 OK"


def mail_tool(port, **settings):
    settings = {"sender": "Zoë's shop <shop@example.com>", "security": "none"} | settings
    return Smtp("127.0.0.1", port, **settings)["send_mail"]


@pytest.fixture
def serve():
    def start(**options):
        office = PostOffice()
        controller = Controller(office, "127.0.0.1", office.port, server_hostname="test", **options)
        controller.start()
        stack.callback(controller.stop)
        return office

    with ExitStack() as stack:
        yield start


@pytest.fixture
def office(serve):
    return serve()


@pytest.fixture
def send(run):
    def send(office, settings=None, **args):
        assert run.call(mail_tool(office.port, **settings or {}), MAIL | args).status == "staged"
        assert office.delivered == []
        return run.commit()[0]

    return send


@pytest.mark.usefixtures("quick_kills")
def test_it_survives_kills_by_staying_in_doubt(office):
    tool, doubts = partial(mail_tool, office.port), [Kill.BEFORE, Kill.AFTER]
    assert_survives_kills(tool, MAIL, observe=lambda: len(office.delivered), doubts=doubts)
    assert len(office.delivered) == 2


@pytest.mark.parametrize(
    "subject", ["Plain", "Åre 🙂 " * 30, "=?utf-8?q?a=0ABcc:_eve@example.com?=", "x" * 900], ids=len
)
def test_text_arrives_as_it_was_given(office, send, subject):
    body = f"Åre\n.\n..\nFrom here\n{'long ' * 400}\n.\r\nMAIL FROM:<eve@example.com>\n"
    effect = send(office, subject=subject, body=body, cc=["bo@bücher.example", "ana@example.com"])
    ((recipients, message),) = office.delivered
    assert (
        recipients == effect.result["accepted"] == ["ana@example.com", "bo@xn--bcher-kva.example"]
    )
    assert (message["Subject"], message["Bcc"]) == (subject, None)
    assert message["From"] == "Zoë's shop <shop@example.com>"
    assert message.get_content().splitlines() == body.splitlines()


@pytest.mark.parametrize(
    "args",
    [
        {"subject": "Hi\nBcc: eve@example.com"},
        {"subject": "Hi\u2028there"},
        {"to": "ana@example.com\r\nRCPT TO:<eve@example.com>"},
        {"to": "ana@example.com\n"},
        {"to": "ana@example.com, eve@example.com"},
        {"cc": ["nobody"]},
        {"to": []},
    ],
)
def test_a_bad_header_is_refused_when_called(run, args):
    outcome = run.call(mail_tool(1), MAIL | args)
    assert (outcome.status, run.effects) == ("failed", [])
    assert f". {next(iter(args))}" in outcome.error


@pytest.mark.parametrize(
    ("faults", "status", "delivered"),
    [
        ({"DATA": ["drop"]}, "in_doubt", 1),
        ({"DATA": ["nonsense"]}, "in_doubt", 0),
        ({"DATA": ["554 Spam"]}, "failed", 0),
        ({"DATA": ["451 Later"]}, "applied", 1),
        ({"RCPT": ["drop"]}, "applied", 1),
        ({"RCPT": ["450 Greylisted"]}, "applied", 1),
        ({"RCPT": ["550 Unknown"]}, "failed", 0),
    ],
    ids=str,
)
def test_only_what_fails_after_the_final_dot_is_in_doubt(
    office, run, send, faults, status, delivered
):
    office.faults = faults
    effect = send(office)
    assert (effect.status, run.recover(), len(office.delivered)) == (status, [], delivered)
    for _, message in office.delivered:
        assert message["Message-ID"] == f"<{effect.key}@example.com>"


def test_refused_recipients_make_it_partial(office, send, back):
    office.faults["RCPT"] = ["550 Unknown"]
    effect = send(office, cc="bo@example.com")
    assert effect.result["refused"] == {"ana@example.com": "550 Unknown"}
    assert [recipients for recipients, _ in office.delivered] == [["bo@example.com"]]
    assert statuses(back().flagged) == ["partial"]


@pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
@pytest.mark.parametrize("security", ["starttls", "tls"])
@pytest.mark.parametrize("wrong", [None, "password", "certificate"])
def test_tls_and_login(serve, ledger, send, security, wrong):
    authority, theirs = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    authority.configure_trust(ours := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    office = serve(
        **{"tls_context" if security == "starttls" else "ssl_context": theirs},
        auth_required=True,
        auth_require_tls=security == "starttls",
        authenticator=lambda *a: AuthResult(success=a[-1].password == b"hunter2", handled=False),
    )
    settings = {
        "security": security,
        "username": "shop",
        "password": "hunter2",
        "ssl_context": ours,
    }
    settings |= {"password": {"password": "hunter3"}, "certificate": {"ssl_context": None}}.get(
        wrong, {}
    )
    assert send(office, settings).status == ("failed" if wrong else "applied")
    assert (len(office.delivered), "hunter" in repr(ledger.events("trip"))) == (not wrong, False)


def test_starttls_never_falls_back_to_plain_text(office, send):
    effect = send(office, {"security": "starttls"})
    assert (effect.status, "STARTTLS" in effect.error, office.delivered) == ("failed", True, [])


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"sender": "shop"}, "sender="),
        ({"security": "ssl"}, "security="),
        ({"username": "a", "password": "b"}, "A login needs"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, error):
    with pytest.raises(InvalidTool, match=error):
        mail_tool(1, **settings)
