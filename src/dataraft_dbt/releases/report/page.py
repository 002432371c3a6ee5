"""The `report` function, which renders the HTML report and saves it."""

from __future__ import annotations

import base64
import hashlib
import os
from datetime import datetime, timezone
from pathlib import Path, PurePath
from typing import Any

from dataraft_dbt.contracts.native import write_native
from dataraft_dbt.contracts.quantities import spoken
from dataraft_dbt.display import cell, printable
from dataraft_dbt.documents.paths import write_text
from dataraft_dbt.errors import ConfigError
from dataraft_dbt.lake.arguments import require_booleans
from dataraft_dbt.lake.lake import LakeLike, opened
from dataraft_dbt.ledger.recorded_marks import showable_fields
from dataraft_dbt.releases.report import geometry, measures
from dataraft_dbt.releases.report.data import gather

_MAX_LIMIT = 1_000_000


def report(
    lake: LakeLike, path: str | os.PathLike[str], *, rows: bool = False, limit: int = 20
) -> Path:
    """Write a lake's state and history as one HTML file, and return its path.

    Args:
        path: A name that ends in `.html`. An existing file is replaced.
        rows: Include the samples of failing rows, and the values of measures. Without it the file
            holds counts and proportions, and no data.
        limit: How many entries of each asset's history to show. The current release and the last
            run are shown however old they are.
    """
    require_booleans({"rows": rows})
    if Path(path).suffix.lower() not in (".html", ".htm"):  # a slip must not replace the lake
        raise ConfigError(f"The report's name must end in .html, and {path} doesn't. Rename it.")
    if type(limit) is not int or not 1 <= limit <= _MAX_LIMIT:
        raise ConfigError(f"The limit must be a whole number from 1 to {_MAX_LIMIT:,}.")
    with opened(lake) as reading:
        facts = {
            "assets": gather(reading, limit, rows=rows),
            "name": PurePath(reading.engine.label).name,  # the file gets passed around
            "namespace": reading.config.namespace,
            "is_mirror": not reading.store.has_release_views,
        }
    return write_text(path, _render(facts | {"rows": rows}))


def _render(facts: dict[str, Any]) -> str:
    """Fill the report's template with the facts, and escape all their text."""
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup, escape

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else cell(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    now = datetime.now(timezone.utc)
    environment.globals.update(facts, now=now, geometry=geometry, measures=measures)
    environment.filters.update(
        age=lambda moment: spoken(now - moment) if moment else None,
        fields=showable_fields,
        yaml=lambda contract: escape(printable(write_native(contract))),
    )
    style = environment.get_template("style.css").render()
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return environment.get_template("page.html").render(style=Markup(style), style_digest=digest)
