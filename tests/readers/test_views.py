"""Arrow's view types behave as the plain ones."""

import pandas as pd
import pyarrow as pa
import pytest

import knnscore
from knnscore.readers.source import TableSource

VIEW = pa.string_view()
TEXTS = {"key": ["h1", "a key of more than twelve bytes"], "town": ["Kew", "Ely"], "y": ["a", "b"]}
TABLE = pa.table(
    {name: pa.array(values, VIEW) for name, values in TEXTS.items()}
    | {"v": pa.array([[0.0, 1.0], [1.0, 0.0]], pa.list_view(pa.float64()))}
)


def test_views_in_parquet_serve_as_id_feature_and_target(work):
    work.write("t.parquet", TABLE)
    work.write("q.parquet", TABLE.set_column(0, "key", pa.array(["q1", "q2"], VIEW)))
    run = work.run("--reference t.parquet --queries q.parquet --id key --neighbors")
    assert run.predictions == ["a", "b"]
    assert run.column("neighbor_ids") == [[key] for key in TEXTS["key"]]
    assert run.table().schema.field("key").type == pa.string()


@pytest.mark.parametrize("as_frame", [False, True])
def test_views_in_memory_serve_as_id_feature_and_target(as_frame):
    tables = [TABLE, TABLE.set_column(0, "key", pa.array(["q1", "q2"], VIEW))]
    if as_frame:
        tables = [table.to_pandas(types_mapper=pd.ArrowDtype) for table in tables]
    scored = knnscore.Model.fit(tables[0], target="y", id="key", k=1).score(tables[1]).predictions
    assert pa.table(scored).select(["key", "prediction"]).to_pydict() == {
        "key": ["q1", "q2"],
        "prediction": ["a", "b"],
    }


@pytest.mark.parametrize(
    ("values", "plain"),
    [
        (pa.array([b"a", None, b"b"], pa.binary_view()), pa.binary()),
        (
            pa.DictionaryArray.from_arrays(pa.array([1, None, 0], "uint32"), pa.array("ab", VIEW)),
            pa.dictionary(pa.uint32(), pa.string()),
        ),
        (pa.array([["a"], None, ["b", None]], pa.large_list(VIEW)), pa.large_list(pa.string())),
        (pa.array([["a"], None, ["b"]], pa.large_list_view(VIEW)), pa.large_list(pa.string())),
        (pa.array([["a"], None, ["b"]], pa.list_(VIEW, 1)), pa.list_(pa.string(), 1)),
        (pa.ListViewArray.from_arrays([2, 1, 0], [1, 2, 3], [5, 6, 7]), pa.list_(pa.int64())),
        (
            pa.array([{"a": "x"}, None, {"a": "y"}], pa.struct({"a": VIEW})),
            pa.struct({"a": pa.string()}),
        ),
    ],
)
def test_nested_views_keep_their_values(values, plain):
    source = TableSource("The table", pa.table({"c": values}).slice(1))
    column = next(source.read({"c": "c"})).table["c"]
    assert source.schema.types == [column.type] == [plain]
    assert column.to_pylist() == values.to_pylist()[1:]
