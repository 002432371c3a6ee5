"""The keys of ODCS 3.0 to 3.2. Those that only describe are `Any`: accepted, and not read."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

Scalar = bool | int | float | str
Number = int | float | str
LogicalType = Literal[
    "string", "date", "timestamp", "time", "number", "integer", "object", "array", "boolean",
    "map", "vector",
]  # fmt: skip

OURS = "dataraft"
"""Our name as a custom property and as a quality engine."""


class CustomProperty(Struct, frozen=True, kw_only=True):
    """One entry of `customProperties`."""

    property: str | None = None
    value: Any = None
    id: Any = None
    description: Any = None
    vendor: Any = None


class Element(Struct, frozen=True, kw_only=True, rename="camel"):
    """The keys that nearly every object of the standard may have."""

    id: str | None = None
    description: Any = None
    tags: Any = None
    authoritative_definitions: Any = None
    custom_properties: Sequence[CustomProperty] = ()


class Arguments(Struct, frozen=True, kw_only=True, rename="camel"):
    """The `arguments` of a library metric."""

    missing_values: Sequence[Scalar | None] | None = None
    valid_values: Sequence[Scalar | None] | None = None
    pattern: str | None = None
    properties: Sequence[str] = ()


class Quality(Element, frozen=True, kw_only=True):
    """One entry of a `quality` list."""

    name: str | None = None
    type: Literal["library", "sql", "custom", "text"] | None = None
    metric: str | None = None
    rule: str | None = None
    arguments: Arguments = Arguments()
    valid_values: Sequence[Scalar | None] | None = None
    query: str | None = None
    engine: str | None = None
    implementation: Any = None
    severity: str | None = None
    unit: str | None = None
    must_be: Scalar | None = None
    must_not_be: Scalar | None = None
    must_be_greater_than: Number | None = None
    must_be_greater_or_equal_to: Number | None = None
    must_be_less_than: Number | None = None
    must_be_less_or_equal_to: Number | None = None
    must_be_between: Sequence[Number] | None = None
    must_not_be_between: Sequence[Number] | None = None
    business_impact: Any = None
    dimension: Any = None
    method: Any = None
    schedule: Any = None
    scheduler: Any = None

    def fingerprint(self) -> str:
        """Hash what the entry demands, so that an edit of it can be noticed."""
        keys = ["name", "type", "metric", "arguments", "query", "severity", "unit"]
        keys += [key for key in self.__struct_fields__ if key.startswith("must_")]
        demands = {key: value for key in keys if (value := getattr(self, key)) is not None}
        return hashlib.sha256(msgspec.json.encode(demands, order="sorted")).hexdigest()[:12]


class Relationship(Element, frozen=True, kw_only=True):
    """A foreign key."""

    type: Literal["foreignKey"] | None = None
    source: Sequence[str] = msgspec.field(default=(), name="from")
    to: Sequence[str]


class Options(Struct, frozen=True, kw_only=True, rename="camel"):
    """A property's `logicalTypeOptions`."""

    min_length: int | None = None
    max_length: int | None = None
    pattern: str | None = None
    format: str | None = None
    minimum: Number | None = None
    maximum: Number | None = None
    exclusive_minimum: Scalar | None = None
    exclusive_maximum: Scalar | None = None
    multiple_of: Number | None = None
    timezone: bool | None = None
    default_timezone: str | None = None
    min_items: int | None = None
    max_items: int | None = None
    unique_items: bool | None = None
    required: Sequence[str] = ()
    min_properties: int | None = None
    max_properties: int | None = None
    enum: Sequence[Scalar | None] | None = None
    dimensions: int | None = None
    element_type: str | None = None
    normalized: bool | None = None
    distance_metric: Any = None
    embedding_model: Any = None
    embedding_model_version: Any = None


class EnumValue(Element, frozen=True, kw_only=True):
    """One value of a property's `enum`."""

    value: Scalar | None
    label: Any = None


class Named(Element, frozen=True, kw_only=True):
    """The keys that tables and properties share."""

    name: str = ""
    physical_name: str | None = None
    physical_type: str | None = None
    logical_type: LogicalType | None = None
    properties: Sequence[Property] = ()
    relationships: Sequence[Relationship] = ()
    quality: Sequence[Quality] = ()
    business_name: Any = None
    deprecated: Any = None
    synonyms: Any = None
    context: Any = None

    @property
    def stored_name(self) -> str:
        """The name in the database: `physicalName`, or else `name`."""
        return self.physical_name or self.name


class MapParts(Struct, frozen=True, kw_only=True):
    """The key and the value of a map."""

    key: Property | None = None
    value: Property | None = None


class Property(Named, frozen=True, kw_only=True):
    """A column, or a member or an item inside one."""

    logical_type_options: Options = Options()
    primary_key: bool | None = None
    primary_key_position: int | None = None
    required: bool | None = None
    unique: bool | None = None
    classification: str | None = None
    enum: Sequence[EnumValue | Scalar | None] | None = None
    items: Property | None = None
    map: MapParts | None = None
    semantic_type: Literal["column", "dimension", "measure"] | None = None
    partitioned: Any = None
    partition_key_position: Any = None
    encrypted_name: Any = None
    transform_source_objects: Any = None
    transform_logic: Any = None
    transform_description: Any = None
    examples: Any = None
    critical_data_element: Any = None


class Table(Named, frozen=True, kw_only=True):
    """One entry of `schema`."""

    data_granularity_description: Any = None


class ServiceLevel(Element, frozen=True, kw_only=True):
    """One entry of `slaProperties`."""

    property: str
    value: Scalar | None
    unit: str | None = None
    element: str | None = None
    value_ext: Any = None
    driver: Any = None
    schedule: Any = None
    scheduler: Any = None


class Odcs(Element, frozen=True, kw_only=True):
    """A whole ODCS file."""

    api_version: str
    kind: Literal["DataContract"]
    version: str | None = None
    schema: Sequence[Table] = ()
    servers: Sequence[dict[str, Any]] = ()
    sla_properties: Sequence[ServiceLevel] = ()
    sla_default_element: str | None = None
    team: Any = None
    name: Any = None
    status: Any = None
    tenant: Any = None
    domain: Any = None
    data_product: Any = None
    context: Any = None
    support: Any = None
    price: Any = None
    roles: Any = None
    contract_created_ts: Any = None
