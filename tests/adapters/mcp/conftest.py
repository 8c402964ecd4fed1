import pytest

from tests.adapters.mcp.host import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
