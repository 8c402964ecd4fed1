"""Fixtures. A test that uses `where` runs on both databases, and with `connect` also async."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from ledger import Ledger, Settings
from tests.support import chromium, node, postgres
from tests.support.backups import back_up
from tests.support.shop import Clock, Shop
from tests.support.twins import Loop, ThroughTwins

POSTGRES = "LEDGER_TEST_POSTGRES"
NO_POSTGRES = "PostgreSQL is not installed (no initdb found), so its tests were skipped."

# Tests start hundreds of processes, and each would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# No framework may trace or look for updates, here or in a process that a test starts.
os.environ.update(
    DO_NOT_TRACK="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail if any test is skipped.")
    parser.addoption("--pgbouncer", action="store_true", help="Reach PostgreSQL through PgBouncer.")


def pytest_configure(config):
    # The workers of a parallel run inherit the URL, and share the one server.
    if POSTGRES not in os.environ and (binaries := postgres.find_binaries()):
        server = postgres.Server(binaries)
        server.start()
        config.add_cleanup(server.stop)
        os.environ[POSTGRES] = server.url


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if not os.environ.get(POSTGRES):
        terminalreporter.write_line(NO_POSTGRES, yellow=True, bold=True)
    if not postgres.PGBOUNCER:
        terminalreporter.write_line(postgres.NO_PGBOUNCER, yellow=True, bold=True)
    if not chromium.PROGRAM:
        terminalreporter.write_line(chromium.MISSING, yellow=True, bold=True)
    if not node.IS_INSTALLED:
        terminalreporter.write_line(node.MISSING, yellow=True, bold=True)
    if terminalreporter.config.getoption("--no-skips") and terminalreporter.stats.get("skipped"):
        terminalreporter.write_line("Failed: tests were skipped under --no-skips.", red=True)


@pytest.fixture
def through_pgbouncer(request):
    return request.config.getoption("--pgbouncer")


@pytest.fixture
def new_postgres(through_pgbouncer):
    """Makes URLs of empty PostgreSQL schemas."""
    if not os.environ.get(POSTGRES):
        pytest.skip(NO_POSTGRES)
    if through_pgbouncer and not postgres.PGBOUNCER:
        pytest.skip(postgres.NO_PGBOUNCER)
    admin = sa.create_engine(os.environ[POSTGRES], poolclass=sa.NullPool)
    schemas = []

    def create():
        schemas.append(name := f"test_{uuid.uuid4().hex}")
        with admin.begin() as connection:
            connection.exec_driver_sql(f"CREATE SCHEMA {name}")
        if through_pgbouncer:
            return bouncers.enter_context(postgres.bouncer(os.environ[POSTGRES], name))
        return f"{os.environ[POSTGRES]}?options=-csearch_path%3D{name}"

    with ExitStack() as bouncers:
        yield create
    with admin.begin() as connection:
        for name in schemas:
            connection.exec_driver_sql(f"DROP SCHEMA {name} CASCADE")


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path):
    """The URL of a database that holds nothing yet."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'agent.db'}"
    return request.getfixturevalue("new_postgres")()


@pytest.fixture
def sql(where):
    """Runs SQL on that database behind the ledger's back."""
    engine = sa.create_engine(where, poolclass=sa.NullPool)

    def execute(statement, **values):
        with engine.begin() as connection:
            result = connection.execute(sa.text(statement), values)
            return result.all() if result.returns_rows else None

    execute.engine = engine
    return execute


@pytest.fixture
def take_backup(where, tmp_path, sql):
    """Backs the store up, and returns the function that restores it."""

    def take():
        put_back = back_up(where, tmp_path, sql)

        def restore():
            put_back()
            sql("UPDATE ledger_holders SET expires_at = 0")  # A real backup is older than a lease.

        return restore

    return take


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return request.param


@pytest.fixture
def shop(mode):
    return Shop(is_async=mode == "async")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def connect(where, mode):
    """Opens ledgers on one store. Whatever a test did to it, the store must verify afterwards."""
    with ExitStack() as stack:
        loop = stack.enter_context(Loop()) if mode == "async" else None
        opened = []

        def open_ledger(*tools, deps=None, read_only=False, redact=None, tracer=None, **settings):
            settings = Settings(**{"backoff_seconds": 0, "poll_seconds": 0.01} | settings)
            hooks = {"deps": deps, "redact": redact, "tracer": tracer}
            ledger = Ledger(where, tools, read_only=read_only, settings=settings, **hooks)
            opened.append(stack.enter_context(ledger))
            return ThroughTwins(ledger, loop) if loop else ledger

        yield open_ledger
    if opened:
        with Ledger(where, read_only=True) as ledger:
            assert ledger.verify().problems == []


@pytest.fixture
def ledger(connect):
    return connect()


@pytest.fixture
def run(ledger):
    return ledger.run("trip")


@pytest.fixture
def usurp(connect):
    """Opens a ledger that takes every other holder for dead, as after a crash or a long freeze."""
    return lambda *tools, **settings: connect(*tools, alive=lambda holder: False, **settings)


@pytest.fixture
def background():
    """Starts a function in another thread, and returns its future."""
    with ThreadPoolExecutor(16) as pool:
        yield pool.submit
