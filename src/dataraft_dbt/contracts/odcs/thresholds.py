"""The standard's operators (`mustBe` and its kin) as bounds on a measured value."""

from __future__ import annotations

from decimal import Decimal, InvalidOperation
from typing import Any

from dataraft_dbt.contracts.odcs.standard import Quality, Scalar
from dataraft_dbt.errors import ContractError


def as_decimal(value: Any) -> Decimal | None:
    """Read a finite number however it was written, or give None for anything else."""
    try:
        found = Decimal(str(value))
    except InvalidOperation:
        return None
    return found if found.is_finite() and abs(found.adjusted()) <= 400 else None


def bounds_of(quality: Quality) -> dict[str, Any]:
    """Convert an entry's operators to a `measure` rule's keys. "Between" excludes its ends."""
    above, below = _ends(quality.must_be_between, "mustBeBetween") or (None, None)
    lows = [n for n in (above, quality.must_be_greater_than) if n is not None]
    highs = [n for n in (below, quality.must_be_less_than) if n is not None]
    bounds = {
        "min": quality.must_be_greater_or_equal_to,
        "max": quality.must_be_less_or_equal_to,
        "above": max(lows, key=_number, default=None),
        "below": min(highs, key=_number, default=None),
        "values": None if quality.must_be is None else (quality.must_be,),
        "excluded": None if quality.must_not_be is None else (quality.must_not_be,),
        "outside": _ends(quality.must_not_be_between, "mustNotBeBetween"),
    }
    for bound in bounds.values():
        for value in bound if isinstance(bound, tuple) else () if bound is None else (bound,):
            _number(value)
    return {key: bound for key, bound in bounds.items() if bound is not None}


def tolerance(bounds: dict[str, Any], *, percent: bool) -> dict[str, Any] | None:
    """Convert bounds that are only a ceiling to a rule's `tolerate` key, or give None."""
    if len(bounds) != 1:
        return None
    [(key, bound)] = bounds.items()
    if key not in ("values", "max", "below"):
        return None
    most = _number(bound[0] if key == "values" else bound)
    if most == 0 and key != "below":
        return {}
    if most <= 0 or key == "values":
        return None
    sign, unit = "<" if key == "below" else "", "%" if percent else ""
    text = f"{sign}{most:f}{unit}"
    return {"tolerate": int(text) if text.isdigit() else text}


def whole_bounds(bounds: dict[str, Any]) -> dict[str, int] | None:
    """Convert bounds on a count to an inclusive `min` and `max`, or give None."""
    found: dict[str, int] = {}
    for key, bound in bounds.items():
        if key not in ("min", "max", "above", "below") or type(bound) is not int:
            return None
        end = "min" if key in ("min", "above") else "max"
        if end in found:
            return None
        found[end] = bound + (key == "above") - (key == "below")
    return found


def _ends(pair: Any, operator: str) -> tuple[Any, ...] | None:
    """Validate the two ends of a "between" operator."""
    if pair is not None and (len(pair) != 2 or _number(pair[0]) >= _number(pair[1])):
        raise ContractError(f"{operator} must be two numbers, the smaller first.")
    return None if pair is None else tuple(pair)


def _number(value: Scalar) -> Decimal:
    """Read a threshold as a number, with true and false as 1 and 0."""
    found = as_decimal({"true": 1, "false": 0}.get(str(value).lower(), value))
    if found is None:
        raise ContractError(f"{value!r} is no threshold. Write a number, true or false.")
    return found
