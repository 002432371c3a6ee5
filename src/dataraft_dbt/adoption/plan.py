"""What `adopt` would do, or has done."""

from __future__ import annotations

from msgspec import Struct

from dataraft_dbt.publication.old_tables import note_on


class AdoptedTable(Struct, frozen=True, kw_only=True):
    """One model's part in an adoption. Tables are given as `schema.name`.

    Attributes:
        node: The model's unique id in dbt.
        table: The name that readers know.
        built: Where dbt builds the model while it is adopted. With `undo`, the table or view whose
            rows are copied.
        asset: The asset whose stable view takes the name `table`, or gives it up. None if there is
            none.
        is_copied: Whether `table` is copied to `built`, or with `undo` the reverse.
        kept: The new name of a table that was in that copy's way, if there was one.
        warnings: What readers of `table` will notice, in sentences.
    """

    node: str
    table: str
    built: str
    asset: str | None
    is_copied: bool = False
    kept: str | None = None
    warnings: tuple[str, ...] = ()


class Adoption(Struct, frozen=True, kw_only=True):
    """What `adopt` would do, or has done. It prints as a list of steps.

    Attributes:
        tables: One entry for each model that takes part.
        left_behind: The tables that dbt no longer builds, and that no release will replace.
        has_gap: Whether a name is missing for a moment during its swap, as in a warehouse.
        is_undo: Whether this is the undoing of an adoption.
        is_applied: Whether it was carried out, and not only planned.
    """

    tables: tuple[AdoptedTable, ...]
    left_behind: tuple[str, ...] = ()
    has_gap: bool = False
    is_undo: bool = False
    is_applied: bool = False

    def __str__(self) -> str:
        lines = []
        for one in self.tables:
            steps = _giving_back(one) if self.is_undo else _taking_over(one)
            steps += [f"warning: {warning}" for warning in one.warnings]
            lines += [f"{one.table} ({one.node})", *(f"  {step}" for step in steps)]
        if self.left_behind:
            lines.append(f"note: {note_on(self.left_behind)}")
        if self.has_gap and any(one.asset or one.kept for one in self.tables):
            lines.append(
                "note: This database swaps a table and a view in two statements. A reader who "
                "comes between them finds neither, and must try again."
            )
        return "\n".join([*lines, self._ending()])

    def _ending(self) -> str:
        """Word the outcome, and what to do next."""
        if not self.tables:
            return f"There is nothing to {'undo' if self.is_undo else 'adopt'}."
        if not self.is_applied:
            return "Nothing was changed. Add --yes to do this."
        if self.is_undo:
            return (
                "Undone. Before dbt runs again, have it build under these names: put `+schema` "
                "back as it was, and take out `build_suffix` and any `meta.dataraft.view`."
            )
        return "Adopted. Readers keep the old rows until `dataraft publish --build` passes."


def _taking_over(one: AdoptedTable) -> list[str]:
    """Word the steps of one table's adoption."""
    steps = []
    if one.kept:
        steps.append(
            f"dbt has already built {one.built} without all its history. It is kept as {one.kept}."
        )
    if one.is_copied:
        steps.append(f"dbt gets a copy, with its history, as {one.built}.")
    if one.asset:
        steps.append(f"The next release of {one.asset} takes this name. The old one is kept aside.")
    return steps


def _giving_back(one: AdoptedTable) -> list[str]:
    """Word the steps that undo one table's adoption."""
    steps = [f"The table that is there now is kept as {one.kept}."] if one.kept else []
    if one.is_copied:
        steps.append(f"It becomes a table with the rows of {one.built}.")
    if one.asset:
        steps.append(f"The asset {one.asset} is retired. Its releases stay readable.")
    return steps or ["It stays as it is, and no release will replace it."]
