"""A namespace of its own in the user's database, and models in it that no dbt has built."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from dataraft_dbt.contracts.model import Contract
from dataraft_dbt.dbt.artifacts.json_file import Metadata
from dataraft_dbt.dbt.artifacts.manifest import Manifest, Node
from dataraft_dbt.dbt.artifacts.run_results import Arguments, NodeResult, RunResults
from dataraft_dbt.dbt.builds.build_result import BuildResult
from dataraft_dbt.diagnosis import cases
from dataraft_dbt.engines.errors import QueryError
from dataraft_dbt.engines.location import Profile
from dataraft_dbt.engines.lookup import create
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.errors import LakeError, LakeMissing
from dataraft_dbt.lake.lake import Lake
from dataraft_dbt.lake.locate import LakeConfig
from dataraft_dbt.lake.results import BundleResult
from dataraft_dbt.lake.settings import LEDGER, PUBLISHED, STORE
from dataraft_dbt.publication.api import publish_bundle

MODELS, _LAYER = "models", "products"


class NotNeeded(Exception):
    """The lake's settings, or its engine, make no such promise."""


class Scratch:
    """A temporary namespace in the user's database, with a lake and tables to publish.

    `schemas` are the schemas that may exist, each before those that its views read.
    """

    def __init__(self, users: LakeConfig) -> None:
        # Settings are taken one by one, so that no mirror, notifier or waiver comes along.
        config = LakeConfig(
            users.location,
            target=users.target,
            namespace=f"dataraft_doctor_{secrets.token_hex(4)}",
            layers=[_LAYER],
            grants=users.grants,
            lock_timeout=users.lock_timeout,
            share_storage=users.share_storage,
        )
        try:
            self.lake = Lake(config)
        except LakeMissing:
            if not isinstance(config.location, Profile):  # a path that was typed may be a slip
                raise
            create(config.location)
            self.lake = Lake(config)
        self.engine, self.dialect = self.lake.engine, self.lake.engine.dialect
        self.schemas: list[str] = []

    def create(self) -> None:
        """Create the schema for the scratch models."""
        self.schemas = list(map(self.lake.schema, (PUBLISHED, _LAYER, LEDGER, STORE, MODELS)))
        try:
            self.engine.execute(f"create schema {self.engine.qualified_schema(self.schemas[-1])}")
        except QueryError as error:
            self.schemas = [] if error.is_final else self.schemas
            raise

    def model(self, name: str) -> Relation:
        """Give the relation of a scratch model."""
        return Relation(self.lake.schema(MODELS), self.dialect.object_name(name))

    def name(self, model: str) -> str:
        """Give a scratch model's qualified name as SQL."""
        return self.engine.qualified(self.model(model))

    def put(self, model: str, columns: cases.Columns) -> Relation:
        """Create a scratch model's table with those of the columns that the engine can hold."""
        query = cases.select(self.dialect, cases.known_to(self.dialect, columns))
        self.engine.execute(f"create table {self.name(model)} as {query}")
        return self.model(model)

    def column(self, name: str) -> str:
        """Quote a plain column name as the engine stores it."""
        return self.dialect.quote(self.dialect.object_name(name))

    def node(self, name: str, **config: Any) -> Node:
        """Give a scratch model as dbt's manifest would have it."""
        table = self.model(name)
        place: dict[str, Any] = {"schema": table.schema, "alias": table.name}
        return Node(
            f"model.doctor.{name}", name, "model", config=config, compiled_code="-- none", **place
        )

    def manifest(self, nodes: Iterable[Node]) -> Manifest:
        """Give the manifest of a run of dbt that has just begun, on a project of these nodes."""
        now = datetime.now(timezone.utc)
        about = Metadata("", "1.7.0", now, secrets.token_hex(16), project_name="doctor")
        return Manifest(about, {node.unique_id: node for node in nodes})

    def publish(
        self,
        models: Mapping[str, Contract | str | None],
        waived: Iterable[str] = (),
        nodes: Sequence[Node] = (),
    ) -> BundleResult:
        """Publish scratch models with their contracts, as a bundle named after the first.

        `nodes` are the project's tests, and those of the models that have a config.
        """
        manifest = self.manifest([*map(self.node, models), *nodes])
        outcomes = [
            NodeResult(key, "pass" if node.resource_type == "test" else "success")
            for key, node in manifest.nodes.items()
        ]
        results = RunResults(manifest.metadata, outcomes, Arguments("build"))
        build, bundle = BuildResult(manifest, results), next(iter(models))
        # Without `origin`, the lake would be compared with the default target of a project here.
        waive = dict.fromkeys(["origin", *waived], "a trial")
        return publish_bundle(
            self.lake, build, models, name=bundle, waive=waive, stop_on_failure=False
        )

    def remove(self) -> None:
        """Drop the scratch schemas. Those that can't be dropped stay in `schemas`."""
        self._drop(self.lake)
        if self.schemas and self.engine.is_ours:  # the connection may be lost
            with suppress(LakeError), Lake(self.lake.config) as again:
                self._drop(again)

    def dropping(self, schema: str) -> str:
        """Give the statement that drops a scratch schema."""
        return f"drop schema if exists {self.engine.qualified_schema(schema)} cascade"

    def _drop(self, lake: Lake) -> None:
        """Try to drop each remaining scratch schema through this connection."""
        for schema in list(self.schemas):
            with suppress(LakeError):
                lake.engine.execute(self.dropping(schema))
                self.schemas.remove(schema)
