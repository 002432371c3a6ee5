"""From Airflow's connections to a lake, and to a dbt Cloud account."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dataraft_dbt.engines.registry import KINDS
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.integrations.airflow.compat import BaseHook
from dataraft_dbt.lake.arguments import refuse_blanks
from dataraft_dbt.lake.locate import LakeConfig

if TYPE_CHECKING:
    from dataraft_dbt.dbt.builds.build_result import BuildResult
    from dataraft_dbt.dbt.cloud.client import DbtCloud


def render_lake(operator: Any, context: Any) -> None:
    """Render the template in an operator's `lake`.

    It is no template field, because Airflow stores and shows those, and a URL may hold a secret.
    """
    if isinstance(operator.lake, str) and "{{" in operator.lake:
        operator.lake = str(operator.render_template(operator.lake, context))


def find_lake(operator: Any, build: BuildResult | None = None) -> LakeConfig:
    """Give the lake of an operator's `lake` or `lake_conn_id`, or else of the dbt profile."""
    refuse_blanks({"lake_conn_id": operator.lake_conn_id})
    if operator.lake is not None and operator.lake_conn_id:
        raise ConfigError("Give either `lake` or `lake_conn_id`.")
    if isinstance(operator.lake, LakeConfig):
        return operator.lake
    return LakeConfig.from_project(
        operator.project_dir,
        target=operator.target,
        profiles_dir=operator.profiles_dir,
        location=lake_location(operator.lake_conn_id) if operator.lake_conn_id else operator.lake,
        build=build,
    )


def lake_location(conn_id: str) -> str:
    """Turn an Airflow connection into a lake's path or URL."""
    connection = BaseHook.get_connection(conn_id)
    for kind in KINDS:
        if connection.conn_type in kind.airflow_types and (
            location := kind.module("airflow_connection").location_of(connection)
        ):
            return str(location)
    *others, last = (name for kind in KINDS if not kind.is_file for name in kind.airflow_types)
    raise ConfigError(
        f"The connection {conn_id!r} names no lake. Give one of type {', '.join(others)} or "
        f"{last}, or one of type duckdb, fs or generic whose host is the path of a DuckDB file."
    )


def cloud_account(conn_id: str, account_id: int | str | None) -> DbtCloud:
    """Make a dbt Cloud client from an Airflow connection, read as dbt Cloud's provider does."""
    from dataraft_dbt.dbt.cloud.client import DbtCloud

    connection = BaseHook.get_connection(conn_id)
    account_id = account_id or connection.login
    if not (connection.host and connection.password and account_id):
        raise ConfigError(
            f"The connection {conn_id!r} needs your account's host, such as ab123.us1.dbt.com, the "
            "token as its password, and the account's id as its login unless `account_id` is given."
        )
    return DbtCloud(
        account_id,
        connection.password,
        host=connection.host,
        proxy=(connection.extra_dejson.get("proxies") or {}).get("https"),
    )
