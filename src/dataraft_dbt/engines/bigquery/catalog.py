"""Datasets, tables and views, through the API. Unlike the information schema, it is free."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

from dataraft_dbt.engines.bigquery.session import Session
from dataraft_dbt.engines.errors import Collision, NotFound, QueryError
from dataraft_dbt.engines.relations import Relation
from dataraft_dbt.engines.staged import ViewDefinition
from dataraft_dbt.errors import LakeError

Resource = dict[str, Any]
_LONGEST_COMMENT, _LONGEST_COLUMN_COMMENT = 16_384, 1_024
_TRIES = 10
_INHERITED = ("location", "defaultEncryptionConfiguration")
# Without it, a dataset that has a grant with a condition can't be changed.
_WITH_CONDITIONS: Resource = {"accessPolicyVersion": 3}


class Catalog:
    """Reads and changes what is in a project. It gives resources as the API has them."""

    def __init__(self, session: Session, project: str) -> None:
        self._session, self._project = session, project

    @cached_property
    def account(self) -> str:
        """The address of the account that we are logged in as."""
        return str(self._session.run("select session_user()")[0][0])

    def table(self, relation: Relation) -> Resource:
        """Read a table or view. Raises `NotFound` if there is none."""
        return dict(self._session.api("GET", self._path(relation)))

    def find(self, relation: Relation) -> Resource | None:
        """Read a table or view, or give None if there is none."""
        with suppress(NotFound):
            return self.table(relation)
        return None

    def names(self, dataset: str) -> set[str]:
        """List a dataset's tables and views. A missing dataset has none."""
        with suppress(NotFound):
            path = f"{self._dataset_path(dataset)}/tables"
            tables = self._session.listed(path, "tables", maxResults=1000)
            return {table["tableReference"]["tableId"] for table in tables}
        return set()

    def delete(self, relation: Relation) -> None:
        """Delete a table or a snapshot, if it exists. SQL would have to know which it is."""
        with suppress(NotFound):
            self._session.api("DELETE", self._path(relation))

    def row_policies(self, table: Relation) -> list[Resource]:
        """List a table's row access policies."""
        path = f"{self._path(table)}/rowAccessPolicies"
        return list(self._session.listed(path, "rowAccessPolicies"))

    def bindings(self, relation: Relation) -> dict[str, list[str]]:
        """Give the principals that each role is granted to on a table or view itself."""
        policy = self._session.api("POST", f"{self._path(relation)}:getIamPolicy", {})
        return {one["role"]: one.get("members", []) for one in policy.get("bindings", ())}

    def put_view(self, definition: ViewDefinition) -> None:
        """Create a view that never expires, or give one another query in place.

        It stays the same resource, so it keeps its grants, labels and tags.
        """
        view, comments = definition.relation, definition.comments
        api, path = self._session.api, self._path(view)
        wanted = {
            "view": {"query": definition.query, "useLegacySql": False},
            "description": comments.get("", "")[:_LONGEST_COMMENT] or None,
        }
        if definition.replaces and (old := self.find(view)):
            made = api("PATCH", path, wanted | {"expirationTime": None}, old["etag"])
        else:
            name = self._reference(view.schema) | {"tableId": view.name}
            made = api("POST", path.rpartition("/")[0], wanted | {"tableReference": name})
        # A dataset's default gives a new view its expiry, and only its query gives it columns.
        rest: Resource = {"expirationTime": None} if made.get("expirationTime") else {}
        columns = made.get("schema", {}).get("fields", [])
        texts = [comments.get(one["name"], "")[:_LONGEST_COLUMN_COMMENT] for one in columns]
        if texts != [one.get("description") or "" for one in columns]:
            pairs = zip(columns, texts, strict=True)
            rest["schema"] = {"fields": [one | {"description": text} for one, text in pairs]}
        if rest:
            api("PATCH", path, rest, made["etag"])

    def datasets(self) -> list[str]:
        """List the project's datasets, as far as we may see them."""
        listed = self._session.listed(self._dataset_path("").rstrip("/"), "datasets")
        return [dataset["datasetReference"]["datasetId"] for dataset in listed]

    def dataset(self, name: str, project: str | None = None) -> Resource:
        """Read a dataset. Raises `NotFound` if there is none."""
        return dict(self._session.api("GET", self._dataset_path(name, project), **_WITH_CONDITIONS))

    def create_dataset(self, name: str, like: Relation | None, *, is_private: bool) -> None:
        """Create a dataset unless it exists, with the location and the key of that of `like`.

        Unless it `is_private`, it has that dataset's readers and writers too. BigQuery's default
        would let in all the project's.
        """
        with suppress(NotFound):
            self.dataset(name)
            return
        model: Resource = {"location": self._session.client.location}
        with suppress(NotFound):  # copying the model says that it is missing
            model = self.dataset(like.schema, like.database) if like else model
        body = {key: model[key] for key in _INHERITED if key in model}
        ours = {"iamMember" if "://" in self.account else "userByEmail": self.account}
        access = [{"role": "OWNER", **one} for one in (ours, {"specialGroup": "projectOwners"})]
        if not is_private:
            access += [
                one for one in model.get("access", ()) if "role" in one and one not in access
            ]
        body |= {"datasetReference": self._reference(name), "access": access}
        try:
            self._session.api("POST", self._dataset_path("").rstrip("/"), body, **_WITH_CONDITIONS)
        except QueryError as error:
            if "Already Exists" not in error.text:  # or another writer has just made it
                raise

    def authorize(self, dataset: str, readers: Iterable[str]) -> None:
        """Let the views of the datasets `readers` read a dataset of ours, for all who read them.

        Refuses a dataset that would delete its tables after a while.
        """
        for tries_left in reversed(range(_TRIES)):
            found = self.dataset(dataset)
            if found.get("defaultTableExpirationMs") or found.get("defaultPartitionExpirationMs"):
                raise LakeError(
                    f"The dataset {dataset} has a default expiry, which would delete releases or "
                    f"their history. Nothing was changed. Run: alter schema `{self._project}`."
                    f"`{dataset}` set options (default_table_expiration_days = null, "
                    "default_partition_expiration_days = null)"
                )
            entries = [
                {"dataset": {"dataset": self._reference(name), "targetTypes": ["VIEWS"]}}
                for name in sorted(set(readers) - self._authorized_in(found))
            ]
            try:
                if entries:
                    access = {"access": [*found.get("access", ()), *entries]}
                    path = self._dataset_path(dataset)
                    self._session.api("PATCH", path, access, found["etag"], **_WITH_CONDITIONS)
                return
            except Collision:
                if not tries_left:
                    raise

    def authorized(self, dataset: str) -> set[str]:
        """List the datasets whose views may read this one."""
        return self._authorized_in(self.dataset(dataset))

    def _authorized_in(self, dataset: Resource) -> set[str]:
        """List the datasets of our project that a dataset's access list authorizes."""
        named = (one["dataset"]["dataset"] for one in dataset.get("access", ()) if "dataset" in one)
        return {one["datasetId"] for one in named if one["projectId"] == self._project}

    def _reference(self, dataset: str) -> dict[str, str]:
        """Name a dataset of our project as the API does."""
        return {"projectId": self._project, "datasetId": dataset}

    def _dataset_path(self, name: str, project: str | None = None) -> str:
        """Give a dataset's path in the API."""
        return f"/projects/{quote(project or self._project, ':')}/datasets/{quote(name, '')}"

    def _path(self, relation: Relation) -> str:
        """Give a table's path in the API."""
        dataset = self._dataset_path(relation.schema, relation.database)
        return f"{dataset}/tables/{quote(relation.name, '')}"
