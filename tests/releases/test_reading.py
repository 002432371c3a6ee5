import csv
import datetime as dt
import math
import uuid
from decimal import Decimal

import duckdb
import numpy
import pandas
import pyarrow.parquet
import pytest
from support.warehouse import rows_of

import dataraft_dbt as dr
from dataraft_dbt.cli.main import main

HUGE = 2**127 - 1
EVERY_TYPE = f"""select * from (values (
    {HUGE}::hugeint, 12345678901234567890123::hugeint, {2**128 - 1}::uhugeint,
    '1234567890123456789012345678.0123456789'::decimal(38,10), 0.1::float, 0.1::double + 0.2,
    '2025-03-01 08:00:00.123456789'::timestamp_ns, '2025-03-01 08:00:01'::timestamp_s,
    '2025-03-01 08:00:00.000001+02'::timestamptz, 'infinity'::date, '12:00:00.000001+02'::timetz,
    interval '1 month -2 days 3 microseconds', 'b'::enum('a', 'b'), '{{"a":  1}}'::json,
    '550e8400-e29b-41d4-a716-446655440000'::uuid, '\\x00\\xFF'::blob, '101'::bit,
    [9007199254740993, null], {{'n': {HUGE}::hugeint, 'i': [interval 1 microsecond]}},
    map {{'k': 1.5}}, [1, 2]::int[2], union_value(b := 'x')::union(a int, b text)
), ({", ".join(["null"] * 22)}))"""


def as_text(relation):
    duckdb.execute("set TimeZone = 'UTC'")
    return relation.types, relation.select("columns(*)::text").fetchall()


def test_every_type_is_the_same_from_the_lake_and_from_a_mirror(shop, tmp_path):
    shop.publish(EVERY_TYPE)
    dr.mirror(shop.lake, tmp_path / "mirror")
    direct, mirrored = (dr.source_release(x, "orders") for x in (shop.lake, tmp_path / "mirror"))
    live = shop.sql("set TimeZone = 'UTC'; select columns(*)::text from orders")
    assert as_text(direct.to_duckdb())[1] == live
    assert as_text(mirrored.to_duckdb()) == as_text(direct.to_duckdb())
    assert [str(kind) for kind in direct.to_duckdb().types] == [f.type for f in direct.fields]
    assert mirrored.to_arrow().equals(direct.to_arrow())
    assert direct.to_pandas().shape == (2, 22)
    assert shop.publish().record.snapshot == direct.record.snapshot
    assert dr.diff(shop.lake, "orders").is_equal


def test_collect_loses_nothing_and_keeps_ordinary_types_ordinary(shop):
    frame = dr.collect(
        shop.publish(f"""select * from (values
        (1, 9007199254740993, 1::hugeint, {HUGE}, 1.10::decimal(5,2), 1.5::double, 'nan'::double,
         true, 'a', date '2025-03-01', timestamptz '2025-03-01 08:00:00+02',
         [9007199254740993, null], {{'n': 1::hugeint}}, interval 36 hours),
        (2, null, 2, null, null, null, null, null, null, null, null, null, null, null)
        ) t(plain, holey, total, huge, money, f, nan, b, s, day, z, l, st, span)""")
    )
    kinds = {name: str(kind) for name, kind in frame.dtypes.items()}
    assert [kinds[name] for name in ("plain", "holey", "total", "f", "b")] == [
        "int32",
        "Int64",
        "int64",
        "float64",
        "boolean",
    ]
    first = frame.iloc[0]
    assert (first["holey"], first["huge"], first["money"]) == (
        9007199254740993,
        HUGE,
        Decimal("1.10"),
    )
    assert (first["l"], first["st"]) == ([9007199254740993, None], {"n": 1})
    assert first["z"] == pandas.Timestamp("2025-03-01 06:00", tz="UTC")
    assert (first["day"], first["span"]) == (pandas.Timestamp("2025-03-01"), dt.timedelta(hours=36))
    assert frame["nan"].isna().tolist() == [False, True]
    assert math.isnan(frame["nan"].to_numpy(dtype=float, na_value=0)[0])


def test_a_source_is_pinned_when_asked_for_and_read_later(shop):
    shop.publish("select 1 as id")
    source = dr.source_release(shop.lake, "orders")
    shop.publish("select 2 as id")
    assert source.to_polars()["id"].to_list() == [1]
    dr.prune(shop.lake, keep=1, apply=True)
    with pytest.raises(dr.ReleasePruned, match="marker and evidence remain"):
        source.to_arrow()


def test_by_tag_date_and_point_in_time(shop):
    day = "2025-03-01"
    first = shop.publish("select 1 as id", business_date=day)
    second = shop.publish("select 2 as id", business_date=day)
    dr.tag(shop.lake, "orders", "audit", first.id)
    dr.rollback(shop.lake, "orders")
    times = [step.recorded_at for step in reversed(dr.history(shop.lake, "orders"))]
    assert [shop.read(at=at) for at in times] == [[(1,)], [(2,)], [(2,)], [(1,)]]
    east = dt.timezone(dt.timedelta(hours=9))
    assert shop.read(at=times[1].astimezone(east).isoformat()) == [(2,)]
    assert (shop.read(tag="audit"), shop.read(business_date=day)) == ([(1,)], [(1,)])
    assert shop.read(release=second.id) == [(2,)]
    for options, message in [
        ({"at": "2020-01-01"}, "no release that was current"),
        ({"business_date": "2025-03-02"}, "no release for 2025-03-02"),
        ({"tag": "audi"}, "Did you mean 'audit'"),
        ({"asset": "order"}, "Did you mean 'orders'"),
        ({"release": shop.publish(model="customers").id}, "no release or tag"),
        ({"tag": "audit", "at": day}, "only one"),
    ]:
        with pytest.raises(dr.DataraftError, match=message):
            shop.read(**options)


def test_a_consumer_can_refuse_an_old_release(shop):
    shop.publish()
    assert dr.source_release(shop.lake, "orders", max_age="1h").age < dt.timedelta(hours=1)
    with pytest.raises(dr.StaleRelease):
        dr.source_release(shop.lake, "orders", max_age=dt.timedelta(0))


def test_filters_and_columns(shop):
    shop.publish("(values (1, 'a'), (2, 'x'' or 1=1 --'), (3, null)) t(id, \"The V\")")
    source = dr.source_release(shop.lake, "orders")
    assert rows_of(source.where(**{"the v": "x' or 1=1 --"}).select("ID")) == [(2,)]
    assert rows_of(source.where("id > 1").where(**{"The V": ["a", None]})) == [(3, None)]
    assert rows_of(source.where(id=[])) == []
    for ids in (
        numpy.array([1, 3]),
        pandas.Series([3, 1], dtype="Int64"),
        pyarrow.array([1, 3]),
        range(1, 4, 2),
    ):
        assert sorted(rows_of(source.where(id=ids).select("id"))) == [(1,), (3,)]
    with pytest.raises(dr.ConfigError, match="one of its columns"):
        source.where(id=pandas.DataFrame({1: [3]})).to_arrow()
    assert rows_of(source.where(id=numpy.int64(2)).select("id")) == [(2,)]
    with pytest.raises(dr.ConfigError, match="reads"):
        source.where("id in (select id from main.customers)").to_arrow()
    with pytest.raises(dr.ConfigError, match="Did you mean 'id'"):
        source.select("idd")


def test_a_filter_takes_uuids(shop):
    ids = [uuid.UUID(int=n * 0xABC) for n in range(3)]
    shop.publish(f"select unnest({[str(one) for one in ids]})::uuid as u, unnest([0, 1, 2]) as id")
    source = dr.source_release(shop.lake, "orders")
    assert rows_of(source.where(u=ids[1]).select("id")) == [(1,)]
    assert sorted(rows_of(source.where(u=ids[::2]).select("id"))) == [(0,), (2,)]


def test_batches_stream_every_row(shop):
    shop.publish("select range as id from range(400000)")
    sizes = [batch.num_rows for batch in dr.source_release(shop.lake, "orders").to_batches()]
    assert sum(sizes) == 400_000
    assert len(sizes) > 1


def test_exports_lose_no_digit(shop, tmp_path):
    shop.publish(EVERY_TYPE)
    source = dr.source_release(shop.lake, "orders")
    live = shop.sql("set TimeZone = 'UTC'; select columns(*)::text from orders")[0]
    with dr.export(source, tmp_path / "o.CSV").path.open(encoding="utf-8") as file:
        assert tuple(list(csv.reader(file))[1][:17]) == live[:17]
    numbers = source.select(*source.columns[:4])
    exported = pyarrow.parquet.read_table(dr.export(numbers, tmp_path / "o.parquet").path)
    assert [column[0].as_py() for column in exported.columns] == list(map(Decimal, live[:4]))


def test_text_in_a_csv_stays_text_in_a_spreadsheet(shop, tmp_path):
    shop.publish("""(values ('=1+1', -5), ('-5', null), ('', 0), ('a,"b"', 1)) t("@v", n)""")
    source = dr.source_release(shop.lake, "orders")
    done = dr.export(source, tmp_path / "safe.csv")
    assert done.path.read_text().splitlines() == ["'@v,n", "'=1+1,-5", "-5,", '"",0', '"a,""b""",1']
    assert done.defused == 2
    assert (
        dr.export(source, tmp_path / "raw.csv", raw=True).path.read_text().startswith("@v,n\n=1+1")
    )


def test_a_csv_for_excel_starts_with_a_byte_order_mark(shop, tmp_path):
    shop.publish("""select 'Zoë' as "a,b" """)
    source, file = dr.source_release(shop.lake, "orders"), tmp_path / "o.csv"
    plain = '"a,b"\nZoë\n'
    assert dr.export(source, file).path.read_bytes() == plain.encode()
    assert main(["export", "orders", str(file), "--bom", "--lake", str(shop.lake)]) == 0
    assert file.read_bytes() == plain.encode("utf-8-sig")
    with pytest.raises(dr.ConfigError, match="Only a CSV"):
        dr.export(source, tmp_path / "o.parquet", bom=True)


def test_so_does_a_csv_of_failing_rows(shop, tmp_path):
    shop.publish("select 'Zoë' as name", "columns: {name: {values: [Ada]}}")
    file = tmp_path / "bad.csv"
    assert main(["failures", "orders", str(file), "--bom", "--lake", str(shop.lake)]) == 0
    assert file.read_bytes().startswith("name,failed_checks\nZoë,".encode("utf-8-sig"))


def test_bytes_and_unions_stay_text_in_a_spreadsheet_too(shop, tmp_path):
    shop.publish("select '=1+1'::blob as b, union_value(s := '@x') as u, '-inf'::double as f")
    done = dr.export(dr.source_release(shop.lake, "orders"), tmp_path / "safe.csv")
    assert (done.path.read_text().splitlines()[1], done.defused) == ("'=1+1,'@x,-inf", 2)


def test_results_show_in_a_notebook_with_text_as_text(shop):
    shop.publish('select 1 as "<b>"', asset="<i>")
    run = shop.publish('select 1 as "<s>"', asset="<i>")
    shown = [
        run,
        dr.source_release(shop.lake, "<i>"),
        dr.diff(shop.lake, "<i>"),
        dr.list_assets(shop.lake),
    ]
    for html in (item._repr_html_() for item in shown):
        assert "<table>" in html
        assert "&lt;i&gt;" in html
        assert "<s>" not in html


def test_times_that_pandas_lacks_are_never_turned_into_others(shop):
    run = shop.publish("""select d::date as d, d::timestamptz as z, time '24:00:00' as t,
        to_hours(3000000) as span
        from (values ('infinity'), ('-infinity'), ('2025-03-01'), (null)) t(d)""")
    frame = dr.collect(run)
    assert frame["d"].tolist()[:3] == ["infinity", "-infinity", pandas.Timestamp("2025-03-01")]
    assert (frame["z"][1], frame["z"].isna().sum()) == ("-infinity", 1)
    assert frame["span"][0] == "3000000:00:00"
    with pytest.raises(dr.ConfigError, match="column l"):
        dr.collect(shop.publish("select ['infinity'::date] as l"))
