"""A failure says what was asked for, and nothing of what it found."""

from support.documents import examples

import dataraft_dbt as dr

ROWS = "select 1 as id, 918273 as n, 'xyzzy' as t, {'zip': 'xyzzy'} as home from range(2)"
CONTRACT = """
columns:
  id: {}
  n: {min: 1000000, max: 2000000, below: 5, multiple_of: 10, excluded: [1, 2]}
  t: {values: [a, b, c, d, e, f, g, h, i, j, k, l], pattern: '[a-c]+', length: {min: 1, max: 3}}
  home: {}
  home.zip: {search: '\\d'}
key: [id]
rules:
  - {name: small, check: "n <\\n  10", tolerate: 1%}
  - {name: tolerated, column: t, nullable: false, values: [a], tolerate: 2}
  - {name: inside, column: home, path: [zip], length: {max: 2}, severity: warn}
  - {name: pair, unique: [id, t]}
  - {name: total, measure: sum(n), max: 7}
  - {name: nothing, measure: sum(n) filter (where false), min: 7}
"""


def details(shop, contract):
    report = dr.check(shop.put(ROWS).lake, shop.result, "orders", shop.contract(contract))
    return {check.name: check.detail for check in report.quality.checks if check.detail}


def test_each_kind_of_failure_states_its_bound(shop):
    assert details(shop, CONTRACT) == {
        "n.min": "must be at least 1000000",
        "n.below": "must be below 5",
        "n.multiple_of": "must be a multiple of 10",
        "t.values": "must be one of ['a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'i', 'j', and 2 more]",
        "t.pattern": "must match [a-c]+",
        "t.length": "must have a length of at least 1 and at most 3",
        "home.zip.search": "must contain a match of \\d",
        "key": "2 under a repeated key; the key is (id)",
        "small": "must hold: n < 10; the tolerance is 1%",
        "tolerated": "t must not be NULL and be one of ['a']; the tolerance is 2",
        "inside": "home.zip must have a length of at most 2",
        "pair": "2 under a repeated key; (id, t) must be unique",
        "total": "the value breaks max 7",
        "nothing": "no value to hold to min 7",
    }


def test_a_bound_made_of_sensitive_values_is_withheld(shop):
    contract = """
    columns:
      t: {sensitive: true, excluded: [xyzzy]}
      home: {sensitive: true}
      n: {sensitive: true}
    extra_columns: allow
    rules:
      - {name: sql, check: t <> 'xyzzy'}
      - {name: limits, column: T, excluded: [xyzzy], length: {max: 2}}
      - {name: inside, column: home, path: [zip], excluded: [xyzzy]}
      - {name: top, measure: max(n), excluded: [918273]}
    """
    found = details(shop, contract)
    assert list(found) == ["t.excluded", "limits", "inside", "top"]
    assert found["top"] == "the value breaks its excluded (not shown for a sensitive column)"
    assert "xyzzy" not in str(found)
    assert found["limits"].endswith("sensitive column) and have a length of at most 2")


def test_the_manuals_failures(shop):
    rows = "select if(range < 3, -1, 1) as amount, if(range = 0, 'x', 'placed') as status"
    contract = "columns: {amount: {min: 0}, status: {values: [placed, shipped]}}"
    run = shop.publish(f"{rows} from range(1316)", contract)
    assert list(map(str, run.quality.failures)) == examples("contracts.md", "text")[0].splitlines()
