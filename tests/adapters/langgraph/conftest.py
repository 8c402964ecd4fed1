import pytest

from ledger import Ledger, Settings
from tests.adapters.langgraph.support import App, Shop


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def ledger(tmp_path, shop):
    settings = Settings(backoff_seconds=0, finish_seconds=1)
    with Ledger(tmp_path / "agent.db", shop.declarations, settings=settings) as ledger:
        yield ledger
        assert ledger.verify().problems == []


@pytest.fixture
def app(ledger, shop, mode):
    return App(ledger, shop, mode)
