"""A proxy's effects belong to its server."""

import pytest

from ledger import Ledger
from ledger.adapters.mcp import ServerTools
from tests.adapters.mcp.host import PROXY, RUN, Site
from tests.support import processes
from tests.support.command import PROGRAM

pytestmark = pytest.mark.slow

ORDER = {"order": "athens", "cents": 500}


def test_an_approved_call_waits_for_its_server_or_for_one_that_claims_its_name(site, tmp_path):
    (folder := tmp_path / "other").mkdir()
    other, policy = Site(folder, site.db), site.policy("tools.charge.approval = true")
    with site.connect(site.unreliable(), policy) as host:
        host.call("charge", **ORDER)
    site.decide("approve", effect := site.effects()[0])

    assert other.run_alone(other.unreliable(), policy)[0] == 0
    [waiting] = site.effects()
    assert (waiting.status, str(folder) in waiting.error) == ("queued", True)

    claiming = other.arguments(other.unreliable(), policy, "--destination", effect.destination)
    processes.run([PROGRAM, *claiming], input=b"", capture_output=True, check=True, preload=PROXY)
    assert (site.statuses(), site.saw("charge"), other.saw("charge")) == (["applied"], [], [ORDER])


@pytest.mark.parametrize(
    ("variable", "rule"), [("SHOP_URL", "located_by = ['SHOP_URL']"), ("DATABASE_URL", "")]
)
def test_a_variable_moves_a_server_if_it_names_a_database_or_the_policy_says_so(
    site, monkeypatch, variable, rule
):
    policy = site.policy(f"{rule}\ntools.send_mail.staged = true")

    def commit_with(url, **env):
        for name, value in {variable: url, **env}.items():
            monkeypatch.setenv(name, value)
        kit = ServerTools([*map(str, site.unreliable())], policy=policy)
        with Ledger(site.db, kit.tools) as ledger, ledger.run(RUN) as run:
            run.commit()
        kit.close()
        return site.statuses()[0]

    monkeypatch.setenv(variable, "https://staging.example")
    with site.connect(site.unreliable(), policy) as host:
        host.call("send_mail", subject="Booked")
    assert commit_with("https://shop.example") == "queued"
    assert commit_with("https://staging.example", OTHER_URL="https://a.example") == "applied"


def test_a_token_that_the_server_repeats_in_an_error_is_not_logged(site, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "plum-tart")
    site.fail("charge", "bad token")
    with site.connect(site.unreliable()) as host:
        assert "[secret] has expired" in host.error("charge", **ORDER)
    with Ledger(site.db, read_only=True) as ledger:
        assert "plum-tart" not in repr(ledger.events(RUN))
