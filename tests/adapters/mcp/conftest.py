import pytest

from tests.adapters.mcp.host import Site
from tests.support import node


def pytest_collection_modifyitems(items):
    for item in items:
        if "mcp_proxy" in item.name:  # The shared scenario.
            item.add_marker(node.needs_node)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
