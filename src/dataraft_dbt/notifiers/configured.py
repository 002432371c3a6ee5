"""The notifiers that a lake's settings ask for."""

from __future__ import annotations

from dataraft_dbt.lake.config import Notice
from dataraft_dbt.notifiers.outcomes import Outcome


def announce(notice: Notice, outcome: Outcome) -> None:
    if outcome.status not in notice.on:
        return
    # Imported here, so that a publication that tells no one loads no HTTP or TLS.
    from dataraft_dbt.notifiers.lineage import openlineage
    from dataraft_dbt.notifiers.messages import slack, webhook

    if notice.webhook is not None:
        webhook(notice.webhook)(outcome)
    elif notice.slack is not None:
        slack(notice.slack)(outcome)
    else:
        openlineage(notice.openlineage)(outcome)
