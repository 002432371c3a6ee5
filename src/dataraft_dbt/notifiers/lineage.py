"""The OpenLineage notifier."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from dataraft_dbt.errors import ConfigError, import_extra
from dataraft_dbt.lake.results import Incident
from dataraft_dbt.lake.settings import ANNOUNCED
from dataraft_dbt.notifiers.endpoint import TIMEOUT, Endpoint
from dataraft_dbt.notifiers.outcomes import NotificationFailed, Notifier, Occasion, Outcome, runs_of

if TYPE_CHECKING:
    from openlineage.client import OpenLineageClient


def openlineage(
    to: str | OpenLineageClient,
    *,
    on: Collection[str] = ANNOUNCED,
    owners: Collection[str] | None = None,
    namespace: str | None = None,
    dataset_namespace: str | None = None,
    api_key: str | None = None,
    timeout: float = TIMEOUT,
) -> Notifier:
    """Make a `notify` callback that sends each run as OpenLineage events.

    A run is a START event, and then a COMPLETE or a FAIL. This needs the `openlineage` extra. `on`
    and `owners` are as for `webhook`.

    Args:
        to: The URL of an OpenLineage server, or an `OpenLineageClient`.
        namespace: The jobs' namespace. By default `OPENLINEAGE_NAMESPACE`, else `dataraft`.
        dataset_namespace: The datasets' namespace. By default the lake's address, such as
            `postgres://host:5432`.
        api_key: A bearer token for a URL. By default `OPENLINEAGE_API_KEY`.
        timeout: The seconds allowed for each event that goes to a URL. A client keeps its own
            settings.
    """
    import_extra("openlineage.client", "openlineage")
    from dataraft_dbt.notifiers.lineage_events import events_of, events_of_incident

    client = _client(to, api_key, timeout) if isinstance(to, str) else to
    if not callable(getattr(client, "emit", None)):
        raise ConfigError("Give the URL of an OpenLineage server, or an OpenLineageClient.")
    jobs = namespace or os.environ.get("OPENLINEAGE_NAMESPACE") or "dataraft"

    def send(outcome: Outcome, occasion: Occasion) -> None:
        events = [e for run in runs_of(outcome) for e in events_of(run, jobs, dataset_namespace)]
        if isinstance(outcome, Incident):
            events = events_of_incident(outcome, jobs, dataset_namespace)
        try:
            for event in events:
                client.emit(event)
            return
        except NotificationFailed:
            raise
        except Exception as error:  # its text may hold the URL, so it is not even the context
            cause = type(error).__name__
        raise NotificationFailed(f"the OpenLineage client raised {cause}. Check its settings.")

    address = to if isinstance(to, str) else "a client"
    return Notifier(on, send, address=address, owners=owners, is_alert=False)


def _client(url: str, api_key: str | None, timeout: float) -> Any:
    """Make an OpenLineage client that posts through an `Endpoint`, which keeps the URL secret."""
    from openlineage.client import OpenLineageClient
    from openlineage.client.serde import Serde
    from openlineage.client.transport import Transport

    key = api_key or os.environ.get("OPENLINEAGE_API_KEY")
    headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
    endpoint = Endpoint("the OpenLineage server", url, timeout, headers, "/api/v1/lineage")

    class Posting(Transport):
        """The client's own HTTP transport logs its URL, and follows redirects to any host."""

        kind = "dataraft"

        def emit(self, event: Any) -> None:
            endpoint.post(Serde.to_json(event))

    return OpenLineageClient(transport=Posting())
