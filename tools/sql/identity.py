"""A database's name as a destination. Every URL for it gives one name, and a copy another."""

import re
import secrets
from pathlib import Path
from urllib.parse import quote, unquote

import sqlalchemy as sa

from ledger.tools.addresses import LOOPBACK, host_of

_POSTGRESQL = """
    SELECT current_setting('port'), current_database(), current_schema(),
        has_function_privilege(to_regprocedure('pg_control_system()'), 'EXECUTE')
"""


def destination_of(connection: sa.Connection) -> str:
    if connection.dialect.name == "sqlite":
        file = connection.scalar(sa.text("SELECT file FROM pragma_database_list WHERE seq = 0"))
        return str(Path(file).resolve()) if file else f"sqlite:memory-{secrets.token_hex(8)}"

    # The server is asked, since a pooler has a port of its own and may rename the database.
    port, database, schema, may_ask = connection.exec_driver_sql(_POSTGRESQL).one()
    name = f"postgresql://{_hosts(connection)}:{port}/{quote(database, safe='')}"
    name += f"?schema={quote(schema or '', safe='')}"
    if may_ask:  # Two containers or tunnels can agree on all the rest.
        query = "SELECT system_identifier FROM pg_control_system()"
        name += f"&system={connection.exec_driver_sql(query).scalar()}"
    return name


def _hosts(connection: sa.Connection) -> str:
    """Every host that the URL may reach, so that a failover among them keeps the name.

    Only the host tells a server from one that was restored from its snapshot.
    """
    url, info = connection.engine.url, getattr(connection.connection.dbapi_connection, "info", None)
    # A URL may leave the host to PGHOST, a service file or the engine's own arguments.
    given = url.normalized_query.get("host") or [url.host or getattr(info, "host", None) or ""]
    names = (re.sub(r"^([^:]*):[0-9]*$", r"\1", each) for each in ",".join(given).split(","))
    hosts = {LOOPBACK if each[:1] in ("", "/", "@") else host_of(each) for each in names}
    return ",".join(sorted(hosts))


def short_name(destination: str) -> str:
    """What targets call the database: a SQLite file's path, or a PostgreSQL database's name."""
    found = re.match(r"postgresql://[^/]*/([^?]+)", destination)
    return unquote(found[1]) if found else destination
