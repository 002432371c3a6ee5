"""Reading and writing a server's URL. No message quotes one, as it may hold a password."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from dataraft_dbt.errors import ConfigError


def url_settings(url: str, form: str, known: Sequence[str]) -> dict[str, Any]:
    """Take a URL apart into its host, port, user, password, database, schema and `options`.

    An option that isn't among `known` is refused. `form` shows a right URL, for errors.
    """
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        parts = None
    if parts is None or not parts.hostname or parts.fragment or "@" in parts.path + parts.query:
        raise ConfigError(
            f"Can't read the lake's URL. Write it as {form}, with special characters "
            "percent-encoded."
        )
    options = dict(parse_qsl(parts.query))
    if options.keys() - set(known):
        raise ConfigError(f"The lake's URL has an unknown option. Use: {', '.join(known)}.")
    database, _, schema = parts.path.strip("/").partition("/")
    return {
        "host": f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname,
        "port": port,
        "user": unquote(parts.username or "") or None,
        "password": unquote(parts.password or ""),
        "database": unquote(database),
        "schema": unquote(schema) or None,
        "options": options,
    }


def url_of(scheme: str, connection: Any, database: str | None, options: dict[str, Any]) -> str:
    """Put together a URL from an object with the attributes of an Airflow connection."""
    if not connection.host:
        raise ConfigError(f"The connection {connection.conn_id!r} has no host. Add it.")
    user = quote(connection.login or "", safe="")
    user += f":{quote(connection.password, safe='')}" if connection.password else ""
    host = connection.host
    host = f"[{host}]" if host.count(":") > 1 else quote(host, safe=":")
    host += f":{connection.port}" if connection.port else ""
    query = urlencode({k: v for k, v in options.items() if v is not None}, quote_via=quote)
    url = f"{scheme}://{user}{'@' if user else ''}{host}/{quote(database or '', safe='')}"
    return f"{url}?{query}" if query else url
