import csv
import json

import pandas as pd

RISKY = ["=1+1", "+SUM(A1)", "-2+3", "@x", " =1", "\tx"]
HARMLESS = ["<script>", "-5", "+1.5e3", "a=b", 'say "hi",\nthen go']


def read_csv(run, kind="predictions"):
    (part,) = (run.folder / kind).iterdir()
    with part.open(newline="") as file:
        return list(csv.DictReader(file))


def test_formulas_stay_text_in_csv_and_unchanged_in_parquet(work):
    table = {"key": RISKY + HARMLESS, "x": 1.0, "y": "a"}
    assert work.score("x,y\n1,a\n", table, "--id key").column("key") == RISKY + HARMLESS
    run = work.run("--id key --format csv --overwrite")
    assert [row["key"] for row in read_csv(run)] == [f"'{text}" for text in RISKY] + HARMLESS
    assert run.manifest["formulas_escaped"] == len(RISKY)


def test_formulas_are_escaped_in_labels_headers_and_rejected_rows(work):
    flags = "--keep =note --format csv --max-rejected 1"
    run = work.score("x,y\n1,=cmd\n", "=note,x\n=a,1\n=b,oops\n", flags)
    (row,) = read_csv(run)
    assert (row["'=note"], row["prediction"]) == ("'=a", "'=cmd")
    assert read_csv(run, "rejected")[0]["raw_record"] == "'=b,oops"
    assert run.manifest["formulas_escaped"] == 4


def test_csv_holds_what_parquet_holds_with_lists_as_json(work):
    reference = {"key": ['a"1', "b,2", "é"], "x": [0.1, 1 / 3, 1e22], "y": [0.25, 1e-7, 3.0]}
    flags = "--id key -k 3 --neighbors"
    expected = work.score(reference, reference, flags).table().to_pylist()
    rows = read_csv(work.run(f"{flags} --format csv --overwrite"))
    assert [
        {name: text if name == "key" else json.loads(text) for name, text in row.items()}
        for row in rows
    ] == expected


def test_kept_columns_of_any_type_reach_both_formats(work):
    kept = {
        "when": pd.to_datetime(["2027-01-02 03:04:05"]),
        "tags": [["a", None]],
        "raw": [b"\xff"],
        "spot": [{"east": 1}],
        "flag": [True],
    }
    work.write("ref.csv", "x,y\n1,a\n")
    queries = work.write("q.parquet", {"x": [1], **kept})
    flags = f"--queries q.parquet --keep {','.join(kept)} --overwrite"
    copied = work.run(flags).table().select(list(kept)).to_pandas()
    assert copied.equals(pd.read_parquet(queries, columns=list(kept)))
    (row,) = read_csv(work.run(f"{flags} --format csv"))
    assert row["when"].startswith("2027-01-02 03:04:05")
    assert [row[name] for name in list(kept)[1:]] == ['["a",null]', "\\xff", '{"east":1}', "true"]
