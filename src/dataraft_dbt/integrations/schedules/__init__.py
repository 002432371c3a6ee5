"""From ingestion to release: the pipelines and schedules of `dataraft.yml`."""
