"""Fixtures. A test that uses `where` runs on both databases, and with `connect` also async."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from ledger import Ledger, Settings
from ledger.store.store import Store
from tests.support import (
    cases,
    chromium,
    firefox,
    node,
    postgres,
    processes,
    stores,
    temporal,
    temporary,
)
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
    parser.addoption("--quick", action="store_true", help="Run the subset of `make quick`.")
    parser.addoption("--thorough", action="store_true", help="Leave no case of any test out.")
    parser.addoption("--pgbouncer", action="store_true", help="Reach PostgreSQL through PgBouncer.")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    # The workers of a parallel run inherit the folder and the URL, and share the one server.
    config.add_cleanup((stack := ExitStack()).close)
    if temporary.FOLDER not in os.environ:
        stack.enter_context(temporary.folder_for_all())
    is_wanted = POSTGRES not in os.environ and not config.getoption("--quick")
    if is_wanted and (binaries := postgres.find_binaries()):
        server = postgres.Server(binaries)
        server.start("autovacuum=off")  # It would take locks on tables that tests use again.
        stack.callback(server.stop)
        os.environ[POSTGRES] = server.url


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_auto_num_workers(config):
    """One more than there are cores, since some slow tests only wait for a lease to end."""
    return (yield) + (0 if config.getoption("--quick") else 1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking, again and again, all that the imports make."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        kept = cases.quick(items)
    elif os.environ.get(POSTGRES) and not config.getoption("--thorough"):
        kept = cases.alternating(items)
    else:
        return
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    if not (os.environ.get(POSTGRES) or terminalreporter.config.getoption("--quick")):
        terminalreporter.write_line(NO_POSTGRES, yellow=True, bold=True)
    if not postgres.PGBOUNCER:
        terminalreporter.write_line(postgres.NO_PGBOUNCER, yellow=True, bold=True)
    if not chromium.PROGRAM:
        terminalreporter.write_line(chromium.MISSING, yellow=True, bold=True)
    if not firefox.PROGRAM:
        terminalreporter.write_line(firefox.MISSING, yellow=True, bold=True)
    if not node.IS_INSTALLED:
        terminalreporter.write_line(node.MISSING, yellow=True, bold=True)
    if not temporal.PROGRAM.exists():
        terminalreporter.write_line(temporal.MISSING, yellow=True, bold=True)
    if terminalreporter.config.getoption("--no-skips") and terminalreporter.stats.get("skipped"):
        terminalreporter.write_line("Failed: tests were skipped under --no-skips.", red=True)


@pytest.fixture(scope="session", autouse=True)
def _fork_servers():
    with processes.serving():
        yield


@pytest.fixture(scope="session")
def _copier():
    return stores.Copier()


@pytest.fixture(autouse=True)
def _quick_stores(request, _copier):
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("migrates"):
            patch.setattr("alembic.command.upgrade", _copier)
            patch.setattr("sqlalchemy.create_engine", stores.create_sharing_engine)
        yield


@pytest.fixture(scope="session")
def schemas(_copier):
    if not os.environ.get(POSTGRES):
        pytest.skip(NO_POSTGRES)
    with closing(stores.Schemas(os.environ[POSTGRES])) as _copier.schemas:
        yield _copier.schemas


@pytest.fixture
def quick_kills(monkeypatch):
    """The processes that `ledger.testing` kills find their imports made."""
    monkeypatch.setattr("multiprocessing.get_context", processes.get_context)


@pytest.fixture
def thorough(request):
    """Whether a test that explores many points or seeds is to try them all, or a sample."""
    return request.config.getoption("--thorough")


@pytest.fixture
def through_pgbouncer(request):
    return request.config.getoption("--pgbouncer")


@pytest.fixture
def new_postgres(through_pgbouncer, schemas):
    """Makes URLs of empty PostgreSQL schemas."""
    if through_pgbouncer and not postgres.PGBOUNCER:
        pytest.skip(postgres.NO_PGBOUNCER)

    def create():
        stack.callback(schemas.release, name := schemas.create())
        if through_pgbouncer:
            return stack.enter_context(postgres.bouncer(schemas.url, name))
        return schemas.url_of(name)

    with ExitStack() as stack:
        yield create


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path):
    """The URL of a database that holds nothing yet."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'agent.db'}"
    return request.getfixturevalue("new_postgres")()


@pytest.fixture
def sql_pool():
    """`sql` keeps no connection, which a test might count, or find in its way."""
    return sa.NullPool


@pytest.fixture
def sql(where, sql_pool):
    """Runs SQL on that database behind the ledger's back."""
    engine = sa.create_engine(where, poolclass=sql_pool)

    def execute(statement, **values):
        with engine.begin() as connection:
            result = connection.execute(sa.text(statement), values)
            return result.all() if result.returns_rows else None

    execute.engine = engine
    yield execute
    engine.dispose()


@pytest.fixture
def events_read(monkeypatch):
    """The offsets of the events that have been read from the store."""
    read = []

    def spy(name, real):
        def reader(*args, **options):
            for entry in (found := list(real(*args, **options))):
                read.append(entry.offset)
            return found if name == "latest" else iter(found)

        monkeypatch.setattr(Store, name, reader)

    for name in ("entries", "entries_at", "latest"):
        spy(name, getattr(Store, name))
    return read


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

        def open_ledger(
            *tools,
            deps=None,
            read_only=False,
            redact=None,
            tracer=None,
            on_attention=None,
            **settings,
        ):
            settings = Settings(**{"backoff_seconds": 0, "poll_seconds": 0.01} | settings)
            hooks = {"deps": deps, "redact": redact, "tracer": tracer, "on_attention": on_attention}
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


@pytest.fixture
def no_collections():
    """For input that reaches the recursion limit, where any object's finalizer would fail."""
    gc.disable()
    yield
    gc.enable()
