import pytest

from ledger import Ledger
from tests.adapters.ui import stores
from tests.adapters.ui.site import serving


@pytest.fixture
def ledger(where):
    with Ledger(where, stores.TOOLS) as ledger:
        yield ledger
        assert ledger.verify().problems == []


@pytest.fixture
def site(where, ledger):
    with serving(where) as site:
        yield site


@pytest.fixture
def trip(where, ledger, tmp_path):
    stores.on_call(where, tmp_path / "files")
    return ledger.effects("trip-lisbon")
