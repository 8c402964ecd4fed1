import pytest

from tests.conftest import NO_POSTGRES
from tests.support import postgres


@pytest.fixture
def mode():
    """Sync and async share the worker and the store, so these tests need only one."""
    return "sync"


@pytest.fixture
def binaries():
    if not postgres.find_binaries():
        pytest.skip(NO_POSTGRES)
