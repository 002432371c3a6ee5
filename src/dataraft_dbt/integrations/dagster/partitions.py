"""From Dagster's partitions to business dates, and back."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import dagster as dg


def business_date_of(context: dg.AssetExecutionContext) -> date | None:
    """Give the day on which a run's partition starts. Of a range, the last partition counts."""
    partitions = context.assets_def.partitions_def
    if not (partitions and (context.has_partition_key or context.has_partition_key_range)):
        return None
    key: str = context.partition_key_range.end
    if isinstance(partitions, dg.MultiPartitionsDefinition):
        if not partitions.has_time_window_dimension:
            return None
        dimension = partitions.time_window_dimension
        key = partitions.get_partition_key_from_str(key).keys_by_dimension[dimension.name]
        partitions = dimension.partitions_def
    if isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        day: date = partitions.time_window_for_partition_key(key).start.date()
        return day
    with suppress(ValueError):
        return date.fromisoformat(key)
    return None


def partition_of(spec: dg.AssetSpec, day: date | None) -> str | None:
    """Give the partition that starts on a business date, or None unless there is just one."""
    partitions = spec.partitions_def
    if day is None or partitions is None:
        return None
    key = day.isoformat()
    if isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        night = datetime.combine(day, time(23, 59, 59), ZoneInfo(partitions.timezone)).timestamp()
        key = partitions.get_partition_key_for_timestamp(night)
        start = partitions.time_window_for_partition_key(key).start
        before = partitions.get_partition_key_for_timestamp(start.timestamp() - 1)
        if (
            start.date() != day
            or partitions.time_window_for_partition_key(before).start.date() == day
        ):
            return None
    return key if partitions.has_partition_key(key) else None
