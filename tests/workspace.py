"""Runs the command line as a user would, and reads back what it published."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from knnscore.cli import main

# Later flags override these, apart from the repeatable ones, which then replace them.
DEFAULTS = "--output out --target y -k 1 --scale none"


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    folder: Path

    def _json(self, name):
        assert self.status == 0, self.stderr
        return json.loads((self.folder / name).read_text())

    @property
    def metrics(self):
        return self._json("metrics.json")

    @property
    def manifest(self):
        return self._json("manifest.json")

    def table(self, kind="predictions"):
        assert self.status == 0, self.stderr
        return pa.concat_tables(map(pq.read_table, sorted((self.folder / kind).iterdir())))

    def column(self, name, kind="predictions"):
        return self.table(kind)[name].to_pylist()

    @property
    def predictions(self):
        return self.column("prediction")

    @property
    def reasons(self):
        return self.column("reason", "rejected")

    def assert_failed(self, status, *phrases):
        assert self.status == status, self.stderr
        assert "Traceback" not in self.stderr
        for phrase in phrases:
            assert phrase in self.stderr
        assert not (self.folder / "manifest.json").exists()
        assert not (self.folder / "predictions").exists()


class Workspace:
    def __init__(self, folder, capsys):
        self.folder = folder
        self._capsys = capsys

    def write(self, name, content, **parquet_options):
        """Text and bytes are stored as they are; a table or dict goes by the file's extension."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        elif ".csv" in name:
            pd.DataFrame(content).to_csv(path, index=False)
        else:
            pq.write_table(pa.table(content), path, **parquet_options)
        return path

    def cli(self, line):
        arguments = shlex.split(line)
        status = main(arguments)
        captured = self._capsys.readouterr()
        outputs = [arguments[i + 1] for i, word in enumerate(arguments) if word == "--output"]
        return Run(status, captured.out, captured.err, self.folder / (outputs or ["out"])[-1])

    def run(self, flags="", command="run"):
        """A job on ref.csv and q.csv, unless the flags name other input."""
        inputs = [
            f"{flag} {name}"
            for flag, name in (("--reference", "ref.csv"), ("--queries", "q.csv"))
            if flag not in flags
        ]
        return self.cli(f"{command} {' '.join(inputs)} {DEFAULTS} {flags}")

    def score(self, reference, queries, flags="--task regression"):
        self.write("ref.csv", reference)
        self.write("q.csv", queries)
        return self.run(f"{flags} --overwrite")

    def snapshot(self, name="out"):
        """Every file under a folder, with its content."""
        files = (path for path in (self.folder / name).rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder / name)): path.read_bytes() for path in files}
