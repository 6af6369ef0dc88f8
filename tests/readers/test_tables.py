"""A Delta Lake or Iceberg table gives its current rows, however its files are reached."""

import datetime as dt
import json
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.transforms import BucketTransform
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

import knnscore
from knnscore.errors import JobError
from knnscore.inputs import open_reference
from knnscore.job import FileSettings
from knnscore.readers.listing import list_files

OLD = pa.table({"x": [1, 9], "town": ["Kew", "St Ives"], "y": ["old", "old"]})
NEW = pa.table({"x": [2, 8], "town": ["Kew", "St Ives"], "y": ["a", "b"]})


def listing(pattern):
    return list_files([f"{Path.cwd()}/{pattern}"], required=True, is_output=lambda *_: False)


def rows_of(pattern):
    rows = []
    for file in open_reference(listing(pattern), FileSettings.parse({"target": "y"})):
        for batch in file.read({name: name for name in file.schema.names}):
            rows += batch.table.to_pylist()
    return sorted(rows, key=lambda row: row["y"])


@pytest.fixture
def delta(work):
    write_deltalake("lake/t", OLD, partition_by=["town"])
    write_deltalake("lake/t", NEW, mode="overwrite")
    return DeltaTable("lake/t")


@pytest.fixture
def catalog(work):
    with SqlCatalog("test", uri="sqlite:///:memory:", warehouse=work.folder.as_uri()) as catalog:
        catalog.create_namespace("lake")
        yield catalog


@pytest.fixture
def iceberg(catalog):
    table = catalog.create_table("lake.t", OLD.schema)
    with table.update_spec() as spec:
        spec.add_identity("town")
    table.append(OLD)
    table.overwrite(NEW)
    return table


@pytest.fixture(params=["delta", "iceberg"])
def either(request):
    request.getfixturevalue(request.param)
    return request.param


def test_job_sees_no_deleted_row_and_uses_partition_columns(work, either):
    work.write("q.csv", "x,town\n1,Kew\n9,St Ives\n")
    run = work.run("--reference lake/t")
    assert run.predictions == ["a", "b"]
    assert run.manifest["job"]["features"] == ["x", "town"]
    assert "already done" in work.run("--reference lake/t").stdout


@pytest.mark.parametrize(
    "pattern", ["lake", "lake/*", "lake/t/*", "lake/t/**/*.parquet", "lake/**/*.parquet", "link"]
)
def test_table_is_recognised_however_it_is_reached(either, pattern):
    Path("link").symlink_to("lake/t")
    assert rows_of(pattern) == NEW.to_pylist()


def test_folder_within_a_table_gives_its_current_rows(either):
    data = "lake/t/data" if either == "iceberg" else "lake/t"
    assert rows_of(data) == NEW.to_pylist()
    assert rows_of(f"{data}/town=Kew") == rows_of(f"{data}/town=K*/*") == NEW.to_pylist()[:1]
    assert rows_of(Path(listing(data)[0].path).relative_to(Path.cwd())) == NEW.to_pylist()[:1]
    Path("links").mkdir()
    Path("links/latest").symlink_to(f"../{data}/town=Kew")
    assert rows_of("links") == NEW.to_pylist()[:1]


def test_copy_of_a_table_reads_its_own_files(either):
    shutil.move("lake/t", "moved")
    assert rows_of("moved") == NEW.to_pylist()


def test_missing_file_fails_the_run(work, either):
    work.write("q.csv", "x,town\n1,Kew\n")
    Path(listing("lake/t")[0].path).unlink()
    work.run("--reference lake/t").assert_failed(3, "which is missing")


def test_missing_library_names_its_extra(either, monkeypatch):
    library = {"delta": "deltalake", "iceberg": "pyiceberg.io"}[either]
    monkeypatch.delitem(sys.modules, f"knnscore.readers.tables.{either}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(JobError, match=rf"\[{either}\] extra"):
        listing("lake")


def test_other_files_in_a_tables_folder_are_read_only_when_asked_for(work, delta):
    work.write("lake/t/export.csv", "x,y\n1,a\n")
    work.write("lake/t/exports/0.parquet", {"y": ["c"]})
    assert rows_of("lake/t/exports") == [{"y": "c"}]
    assert rows_of("lake/**/*.csv") == [{"x": "1", "y": "a"}]
    assert rows_of("lake/t") == NEW.to_pylist()


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_delta_columns_keep_their_names_and_types(work, mapping):
    first = {"y": "a", "x": 1, "day": dt.date(2027, 1, 2), "rooms": 3, "town": "a/b %41"}
    second = first | {"y": "b", "town": None}
    write_deltalake(
        "t",
        pa.Table.from_pylist([first, second]),
        partition_by=["day", "rooms", "town"],
        configuration={"delta.columnMapping.mode": mapping},
    )
    assert rows_of("t") == rows_of("t/day=2027-01-02") == [first, second]


def test_delta_column_that_was_added_is_empty_in_older_files(work):
    write_deltalake("t", pa.table({"y": ["a"]}))
    write_deltalake("t", pa.table({"y": ["b"], "x": [1]}), mode="append", schema_mode="merge")
    assert rows_of("t") == [{"y": "a", "x": None}, {"y": "b", "x": 1}]


def test_delta_deletion_vectors_are_refused_only_once_there_is_one(work):
    write_deltalake("t", NEW, configuration={"delta.enableDeletionVectors": "true"})
    assert rows_of("t") == NEW.to_pylist()
    log = work.folder / "t/_delta_log/00000000000000000000.json"
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    next(action["add"] for action in actions if "add" in action)["deletionVector"] = {
        "storageType": "u",
        "pathOrInlineDv": "0" * 20,
        "offset": 1,
        "sizeInBytes": 34,
        "cardinality": 1,
    }
    log.write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(JobError, match="deletion vectors"):
        listing("t")


def test_iceberg_columns_follow_renames_drops_and_additions(work, iceberg):
    before = listing("lake/t")
    with iceberg.update_schema() as schema:
        schema.delete_column("x")
        schema.rename_column("town", "place")
    with iceberg.update_schema() as schema:
        schema.add_column("x", LongType())
    assert rows_of("lake/t") == [
        {"place": "Kew", "y": "a", "x": None},
        {"place": "St Ives", "y": "b", "x": None},
    ]
    assert listing("lake/t") != before


def test_iceberg_hidden_partitions_are_no_columns_and_outside_files_count(work, catalog):
    table = catalog.create_table("lake.t", NEW.schema)
    table.add_files([str(work.write("elsewhere/a.parquet", NEW.slice(0, 1)))])
    with table.update_spec() as spec:
        spec.add_field("x", BucketTransform(2), "bucket")
    table.append(NEW.slice(1))
    assert rows_of("lake/t") == rows_of("lake/t/data") == NEW.to_pylist()


def test_iceberg_rollback_is_followed(iceberg):
    iceberg.manage_snapshots().set_current_snapshot(iceberg.snapshots()[0].snapshot_id).commit()
    assert sorted(row["x"] for row in rows_of("lake/t")) == [1, 9]


@pytest.mark.parametrize(
    "content", [DataFileContent.POSITION_DELETES, DataFileContent.EQUALITY_DELETES]
)
def test_iceberg_delete_files_are_refused(iceberg, content):
    deletes = DataFile.from_args(
        content=content,
        file_path=f"{iceberg.location()}/data/deletes.parquet",
        file_format=FileFormat.PARQUET,
        partition=Record("Kew"),
        record_count=1,
        file_size_in_bytes=1,
    )
    deletes.spec_id = iceberg.spec().spec_id
    with iceberg.transaction() as change, change.update_snapshot().fast_append() as append:
        append.append_data_file(deletes)
    with pytest.raises(JobError, match="delete files"):
        listing("lake/t")


def test_iceberg_table_made_again_in_place_asks_for_its_metadata_file(work, catalog, iceberg):
    catalog.drop_table("lake.t")
    table = catalog.create_table("lake.t", NEW.schema)
    table.append(NEW.slice(1))
    with pytest.raises(JobError, match=r"metadata\.json"):
        listing("lake/t")
    assert rows_of(f"lake/t/metadata/{Path(table.metadata_location).name}") == NEW.to_pylist()[1:]


def test_hudi_table_is_refused_by_name(work):
    work.write("t/.hoodie/hoodie.properties", "hoodie.table.name=t\n")
    work.write("t/2027/a.parquet", NEW)
    with pytest.raises(JobError, match="Hudi"):
        knnscore.evaluate(reference="t/2027", target="y", output="out")
