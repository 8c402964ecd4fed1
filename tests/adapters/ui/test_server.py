"""`ledger ui` as a process: whom it answers, and what it leaves alone."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from ledger import Ledger
from ledger.adapters.views.references import pin
from tests.adapters.ui import stores
from tests.support.command import ledger_command
from tests.support.viewer import viewer


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    stores.on_call(folder / "agent.db", folder / "files")
    return folder / "agent.db"


@pytest.fixture(scope="module")
def address(db):
    with viewer(db) as address:
        yield httpx.URL(address)


@pytest.fixture(scope="module")
def web():
    with httpx.Client(trust_env=False) as client:
        yield client


def heads(db):
    with Ledger(db, read_only=True) as ledger:
        return ledger.verify().heads


def approval(db):
    with Ledger(db, read_only=True) as ledger:
        [effect] = ledger.effects(status="awaiting_approval")
    return {"effect": pin(effect), "action": "approve", "reason": "It is due."}


def origin_of(address):
    return f"http://127.0.0.1:{address.port}"


def test_every_path_needs_the_token(web, address):
    token = address.path.strip("/")
    assert address.host == "127.0.0.1"
    assert len(token) >= 22
    for path in ("", "inbox", "run?name=trip-lisbon", "static/viewer.js"):
        assert web.get(address.join(path)).status_code == 200
        for prefix in ("/", f"/{token[:-1]}/", f"/{token}x/", "/é/", f"/x/{token}/"):
            refusal = web.get(address.join(prefix + path))
            assert refusal.status_code == 403
            assert "needs the token" in refusal.text
            assert token not in refusal.text
    assert "trip-lisbon" in web.get(str(address).rstrip("/"), follow_redirects=True).text


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the kernel's table of sockets.")
def test_it_listens_on_loopback_only(address):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    port, listening = f":{address.port:04X}", "0A"
    assert [r[1] for r in rows if r[1].endswith(port) and r[3] == listening] == [f"0100007F{port}"]


@pytest.mark.parametrize(
    ("host", "code"),
    [("localhost:9000", 200), ("a.example", 403), ("127.0.0.1.a.example", 403), ("", 403)],
)
def test_the_host_must_be_loopback(web, address, host, code):
    assert web.get(address, headers={"Host": host}).status_code == code


def test_a_decision_must_come_from_its_own_pages(web, address, db):
    before = heads(db)
    for origin in (None, "null", "http://a.example", f"http://127.0.0.1:{address.port + 1}"):
        headers = {"Origin": origin} if origin else {}
        answer = web.post(address.join("decide"), data=approval(db), headers=headers)
        assert (answer.status_code, "own pages" in answer.text) == (403, True)
    assert web.get(address, headers={"Origin": "http://a.example"}).status_code == 403
    assert web.get(address.join("decide"), params=approval(db)).status_code == 405
    assert heads(db) == before


def test_every_answer_forbids_inline_code_frames_and_caches(web, address):
    for path in ("", "nothing", "/", "static/icon.svg"):
        headers = web.get(address.join(path)).headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert set(re.findall(r" ([^ ;]+)(?:;|$)", policy)) == {"'none'", "'self'"}
        assert headers["Cache-Control"] == "no-store"


def test_a_read_only_viewer_has_another_token_and_takes_no_decision(web, address, db):
    before = heads(db)
    with viewer(db, "--read-only") as printed:
        other = httpx.URL(printed)
        assert other.path != address.path
        inbox = web.get(other.join("inbox")).text
        assert "<form" not in inbox
        assert f"ledger approve {approval(db)['effect']} --reason WHY" in inbox
        headers = {"Origin": origin_of(other)}
        answer = web.post(other.join("decide"), data=approval(db), headers=headers)
        assert (answer.status_code, "--read-only" in answer.text) == (409, True)
    assert heads(db) == before


def test_a_missing_store_a_taken_port_and_a_missing_extra_are_explained(tmp_path, db):
    assert "typo.db" in ledger_command("ui", "--db", tmp_path / "typo.db", code=2)
    assert list(tmp_path.iterdir()) == []
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = ledger_command("ui", "--db", db, "--port", taken.getsockname()[1], code=2)
    assert "leave out --port" in said

    program = "import sys; sys.modules['flask'] = None; import ledger.adapters.cli as c; c.main()"
    done = subprocess.run([sys.executable, "-c", program, "ui", "--db", db], capture_output=True)
    assert (done.returncode, b"'ui' extra" in done.stderr) == (2, True)
