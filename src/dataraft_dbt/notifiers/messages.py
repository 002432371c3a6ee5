"""Notifiers that post one message for each outcome: a webhook, and Slack."""

from __future__ import annotations

import html
import json
from collections.abc import Collection, Mapping

from dataraft_dbt.display import printable
from dataraft_dbt.lake.results import BundleResult, Incident
from dataraft_dbt.lake.settings import ANNOUNCED
from dataraft_dbt.notifiers.endpoint import TIMEOUT, Endpoint
from dataraft_dbt.notifiers.outcomes import Notifier, Occasion, Outcome, runs_of, summary

_MAX_SLACK_TEXT = 3000


def webhook(
    url: str,
    *,
    on: Collection[str] = ANNOUNCED,
    owners: Collection[str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
) -> Notifier:
    """Make a `notify` callback that posts each outcome to a URL as JSON.

    Args:
        url: Where to post. A `user:password@` in it is sent as basic authentication.
        on: The statuses to announce. `blocked` includes `held`.
        owners: Announce only the assets of these owners. None announces all assets.
        headers: HTTP headers to add, such as `Authorization`.
        timeout: The seconds allowed for a delivery, with its retries.
    """
    endpoint = Endpoint("the webhook", url, timeout, headers)

    def send(outcome: Outcome, occasion: Occasion) -> None:
        message = {
            "status": outcome.status,
            "incident": occasion.incident,
            "is_late": occasion.lost_at is not None,
            "bundle": outcome.bundle if isinstance(outcome, BundleResult) else None,
            "text": summary(outcome, occasion),
            "runs": [run.to_dict() for run in runs_of(outcome)],
            "assets": outcome.to_dict()["assets"] if isinstance(outcome, Incident) else [],
        }
        endpoint.post(json.dumps(message))

    return Notifier(on, send, address=url, owners=owners)


def slack(
    url: str,
    *,
    on: Collection[str] = ANNOUNCED,
    owners: Collection[str] | None = None,
    timeout: float = TIMEOUT,
) -> Notifier:
    """Make a `notify` callback that posts each outcome to Slack, as plain text.

    `url` is that of an incoming webhook. The other arguments are as for `webhook`.
    """
    endpoint = Endpoint("Slack", url, timeout)

    def send(outcome: Outcome, occasion: Occasion) -> None:
        plain = {"mrkdwn": False, "link_names": False, "unfurl_links": False, "unfurl_media": False}
        endpoint.post(json.dumps({"text": slack_text(summary(outcome, occasion)), **plain}))

    return Notifier(on, send, address=url, owners=owners)


def slack_text(text: str) -> str:
    """Escape and shorten a text for Slack, so that it mentions no one and disguises no link."""
    text = printable(text)
    if len(text) > _MAX_SLACK_TEXT:
        text = f"{text[:_MAX_SLACK_TEXT]}…\nCut short; `dataraft show` has the rest."
    return html.escape(text, quote=False)
