"""The webhook, Slack and OpenLineage notifiers, and which messages each is due."""
