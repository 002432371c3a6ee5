import pytest
from msgspec.structs import replace

from dataraft_dbt.dbt.contracts.inherited_marks import MetaMarks
from dataraft_dbt.dbt.project import nodes
from dataraft_dbt.errors import ConfigError, PublicationRefused


@pytest.fixture
def node(built):
    return lambda model: nodes.resolve_node(built.manifest, model)


def test_a_name_picks_the_node_and_the_manifest_gives_its_table(node):
    fct = node("fct")
    assert (fct.database, fct.schema, fct.alias) == ("shop", "main_fin", "My Fct")
    assert nodes.default_asset(fct) == "fct"
    assert nodes.default_asset(node("model.shop.dim.v1")) == "dim_v1"


@pytest.mark.parametrize(
    ("model", "reason", "advice"),
    [
        ("dim", "ambiguous_model", "model.shop.dim.v1, model.shop.dim.v2, model.shop.dim.v3"),
        ("twin", "ambiguous_model", "model.extra.twin, model.shop.twin"),
        ("+orders", "selection_syntax", "model.shop.orders"),
        ("dim.v1", "selection_syntax", "model.shop.dim.v1"),
        ("model.shop.dim.v9", "unknown_model", "model.shop.dim.v3"),
        ("Ordrs", "unknown_model", "'orders'"),
        ("My Fct", "selection_syntax", "unique id"),
        ("off", "disabled", "Enable"),
        ("source.shop.raw.rates", "not_a_model", "reads it"),
    ],
)
def test_what_names_no_single_node_is_refused_with_choices(node, model, reason, advice):
    with pytest.raises(PublicationRefused) as refusal:
        node(model)
    assert refusal.value.reason == reason
    assert advice in str(refusal.value)


def test_a_nodes_tests_are_its_own_and_singular_ones_on_its_lineage(built, node):
    def labels(model):
        return set(nodes.label_tests(nodes.tests_of(built.manifest, node(model))))

    generic = {"unique(id)", "not_null(id)", "relationships(id)", "accepted_values(status)"}
    assert labels("orders") == generic | {"with_parent"}
    assert labels("people") == labels("report") == labels("fct") == set()


def test_tests_of_one_kind_keep_distinct_labels(built, node):
    tests = nodes.tests_of(built.manifest, node("orders"))
    assert len(nodes.label_tests(tests * 2)) == 10


def test_markings_come_from_meta(built, node):
    assert [n.name for n in nodes.marked_nodes(built.manifest)] == ["orders", "report"]
    assert nodes.marking(node("orders")) == nodes.Marking("contracts/orders.yml", bundle="sales")
    assert nodes.marking(node("report")) == nodes.Marking()
    assert nodes.marking(node("fct")) is None
    assert nodes.marking(replace(node("fct"), config={"meta": {"dataraft": False}})) is None


@pytest.mark.parametrize(
    ("value", "advice"), [({"contrat": "x"}, "Did you mean 'contract'"), ("x.yml", "true or false")]
)
def test_a_wrong_marking_is_an_error_that_names_the_node(node, value, advice):
    with pytest.raises(ConfigError, match=f"model.shop.fct.*{advice}"):
        nodes.marking(replace(node("fct"), config={"meta": {"dataraft": value}}))


def test_owners_sensitive_columns_and_exposures_are_read_not_guessed(built, node):
    owners = [nodes.owner(built.manifest, node(model)) for model in ("orders", "report", "fct")]
    assert owners == ["finance@example.com", "bi@example.com", None]
    assert MetaMarks(built.manifest).of(node("orders")).names == {"status"}
    assert nodes.downstream_exposures(built.manifest, node("people")) == ["board"]
    assert nodes.downstream_exposures(built.manifest, node("fct")) == []
