"""A table loads with pandas' default index, which numbers the rows from 0."""

from __future__ import annotations

import math
from typing import Any

from dataraft_dbt.contracts.model import Misplaced
from dataraft_dbt.contracts.pandera.builtin_checks import translate

NO_INDEX = (
    "`index` describes more than the rows' numbers, and a table has no other index. "
    "Declare it as a column."
)


def most_rows(index: Any, *, is_model: bool) -> int | None:
    """The bound that a schema's index puts on the rows. Refuses any index but the default one."""
    if index is None:
        return None
    is_default = not hasattr(index, "indexes") and index.name is None and not index.parsers
    # A model drops the name of a lone index, so what it demands may be meant for a column.
    is_demanding = is_model and (index.checks or index.unique)
    if not is_default or is_demanding or str(index.dtype) not in ("int64", "None"):
        raise Misplaced(NO_INDEX, "index")
    ends = []
    for check in index.checks:
        found = None if check.raise_warning else translate(check, "pandas", "bigint")
        if found is None:
            raise Misplaced(NO_INDEX, "index")
        for key, bound in found.limits.items():
            is_number = isinstance(bound, int | float) and math.isfinite(bound)
            if not is_number or key not in ("min", "max") or (key == "min" and bound > 0):
                raise Misplaced(NO_INDEX, "index")
            ends += [max(math.floor(bound) + 1, 0)] if key == "max" else []
    return min(ends, default=None)
