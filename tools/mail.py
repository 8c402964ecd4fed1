"""`Smtp`: an outbox tool that sends mail.

A server takes a message at its final dot, so only what fails after that is in doubt.
"""

import email.policy
import re
import smtplib
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from email.header import Header
from email.message import EmailMessage
from email.utils import formataddr, formatdate, parseaddr
from typing import Annotated, Any, Literal

import idna
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from ledger import Effect, InDoubt, InvalidTool, NotApplied, PartlyApplied, tool
from ledger.tools.addresses import host_of
from ledger.tools.kit import Kit, check_positive, given_destination

Security = Literal["starttls", "tls", "none"]

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
# Headers are encoded here, once. Refolding would decode what merely looks encoded.
_POLICY = email.policy.SMTP.clone(refold_source="none")


def _one_line(text: str) -> str:
    if re.search("[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]", text):
        raise ValueError("a header cannot hold a line break or a control character")
    return text


def _address(text: str) -> str:
    """The address as it goes on the wire."""
    local, _, domain = _one_line(text).strip().rpartition("@")
    if len(local) <= 64 and re.fullmatch(rf"{_ATOM}(\.{_ATOM})*", local) and "=?" not in local:
        with suppress(idna.IDNAError):
            return f"{local}@{idna.encode(domain, uts46=True).decode()}"
    raise ValueError("give one plain address such as ana@example.com, with ASCII before the @")


Addresses = Annotated[
    list[Annotated[str, AfterValidator(_address)]],
    Field(max_length=100),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]
# The limit is left out of the schema, since llama.cpp cannot compile one so large.
Body = Annotated[str, Field(max_length=5_000_000), WithJsonSchema({"type": "string"})]


class Smtp(Kit):
    """The tool `send_mail(to, subject, body, cc)`. It is staged until `run.commit()`.

    Args:
        port: By default 587, 465 or 25, as `security` has it.
        sender: Such as `"Shop <shop@example.com>"`. The model cannot change it.
        security: "starttls" and "tls" verify the certificate, and never fall back to plain text.
        timeout: Seconds to wait for each step. The server's last answer may take ten times that.
        ssl_context: For a private certificate authority.
        destination: The server's name in the log, by default `smtp://host:port`. Give the old one
            after a move.
    """

    def __init__(
        self,
        host: str,
        port: int | None = None,
        *,
        sender: str,
        security: Security = "starttls",
        username: str | None = None,
        password: str | None = None,
        timeout: float = 60,
        ssl_context: ssl.SSLContext | None = None,
        destination: str | None = None,
    ) -> None:
        if security not in _PORTS:
            raise InvalidTool(f'security= must be "starttls", "tls" or "none", not {security!r}.')
        if not (host and isinstance(host, str)) or re.search("[@/]", host):
            raise InvalidTool(  # It is not repeated, since a URL may hold the password.
                "The host must be a name such as smtp.example.com. Give a login as username= and "
                "password=."
            )
        if bool(username) != bool(password) or (password and security == "none"):
            raise InvalidTool('A login needs username=, password=, and "starttls" or "tls".')
        if not f"{username}{password}".isascii():
            raise InvalidTool("The username and password must be ASCII. Use an app password.")
        try:
            name, address = parseaddr(_one_line(sender))
            self._sender = _address(address)
        except (TypeError, ValueError) as error:
            raise InvalidTool(f"sender= cannot be {sender!r}: {error}.") from None
        self._from, self._domain = formataddr((name, self._sender)), self._sender.partition("@")[2]
        self._host, self._port = host, _PORTS[security] if port is None else port
        check_positive(65535, port=self._port)
        check_positive(timeout=timeout)
        self._security, self._context, self._timeout = security, ssl_context, timeout
        self._login = (username, password) if username and password else None
        self.destination = given_destination(destination) or f"smtp://{host_of(host)}:{self._port}"

        @tool(
            outbox=True,
            not_applied=(),
            destination=self.destination,
            target=lambda to, cc: [f"mail:{each.lower()}" for each in (*to, *cc)],
        )
        def send_mail(
            to: Annotated[Addresses, Field(min_length=1)],
            subject: Annotated[str, Field(max_length=900), AfterValidator(_one_line)],
            body: Body,
            effect: Effect,
            cc: Addresses = [],  # noqa: B006  Pydantic copies it.
        ) -> dict[str, Any]:
            """Send a plain-text mail. It cannot be taken back."""
            id = f"<{effect.key}@{self._domain}>"
            message = self._compose(id, to, cc, subject, body)
            return self._send(id, list(dict.fromkeys([*to, *cc])), message)

        self.tools = [send_mail]

    def _compose(self, id: str, to: list[str], cc: list[str], subject: str, body: str) -> bytes:
        if not subject.isascii() or "=?" in subject:
            subject = Header(subject, "utf-8", header_name="Subject").encode()
        headers = {
            "From": self._from,
            "To": ",\n ".join(to),
            "Cc": ",\n ".join(cc),
            "Subject": subject,
            "Date": formatdate(usegmt=True),
            "Message-ID": id,
        }
        message = EmailMessage(_POLICY)
        for name, value in headers.items():
            if value:
                message.set_raw(name, value)
        message.set_content(body, cte="quoted-printable")
        return message.as_bytes()

    def _send(self, id: str, recipients: Sequence[str], message: bytes) -> dict[str, Any]:
        ended = False
        try:
            with closing(self._connect()) as smtp:
                self._greet(smtp)
                _expect(smtp.mail(self._sender), 250)
                refused = _name_recipients(smtp, recipients)
                _expect(smtp.docmd("DATA"), 354)
                smtp.send(re.sub(rb"(?m)^\.", b"..", message))
                assert smtp.sock is not None
                smtp.sock.settimeout(self._timeout * 10)  # RFC 5321 advises ten minutes here.
                ended = True
                smtp.send(b".\r\n")
                _expect(smtp.getreply(), 250)
                with suppress(OSError):
                    smtp.putcmd("QUIT")
        except smtplib.SMTPAuthenticationError as error:  # Its text might repeat the password.
            code = error.smtp_code
            raise NotApplied(f"The server refused the login ({code}).", retry=code < 500) from None
        except (OSError, UnicodeError) as error:
            code = getattr(error, "smtp_code", 0)
            said = _said(*error.args) if code else f"{type(error).__name__}: {error}"
            if ended and not (400 <= code < 600 and isinstance(error, _Refused)):
                raise InDoubt(
                    f"The server has the whole mail, and did not confirm it. {said}"
                ) from None
            lasting = code >= 500 or isinstance(error, _LASTING)
            raise NotApplied(f"The mail was not sent. {said}", retry=not lasting) from None

        result: dict[str, Any] = {"message_id": id}
        result["accepted"] = [each for each in recipients if each not in refused]
        if refused:
            raise PartlyApplied(result | {"refused": refused}, f"Refused: {', '.join(refused)}.")
        return result

    def _tls(self) -> ssl.SSLContext:
        return self._context or ssl.create_default_context()

    def _connect(self) -> smtplib.SMTP:
        # Without a local_hostname, smtplib would wait for DNS to find one.
        common: dict[str, Any] = {"timeout": self._timeout, "local_hostname": self._domain}
        if self._security == "tls":
            return smtplib.SMTP_SSL(self._host, self._port, context=self._tls(), **common)
        return smtplib.SMTP(self._host, self._port, **common)

    def _greet(self, smtp: smtplib.SMTP) -> None:
        if self._security == "starttls":
            smtp.starttls(context=self._tls())
        smtp.ehlo_or_helo_if_needed()
        if self._login:
            smtp.login(*self._login)


class _Refused(smtplib.SMTPResponseException):
    """The server's own answer. smtplib makes up codes too, as for a line that is too long."""


_LASTING = (ssl.SSLCertVerificationError, smtplib.SMTPNotSupportedError, UnicodeError)


def _expect(reply: tuple[int, bytes], code: int) -> None:
    if reply[0] != code:
        raise _Refused(*reply)


def _said(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"


def _name_recipients(smtp: smtplib.SMTP, recipients: Sequence[str]) -> dict[str, str]:
    """Returns those that were refused, with the server's words, unless all were."""
    replies = {each: smtp.rcpt(each) for each in recipients}
    refused = {each: reply for each, reply in replies.items() if reply[0] not in (250, 251)}
    if len(refused) == len(recipients):
        raise _Refused(*min(refused.values()))  # If any refusal may pass, it is worth another try.
    return {each: _said(*reply) for each, reply in refused.items()}
