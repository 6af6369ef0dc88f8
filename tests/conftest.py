import os
from pathlib import Path

import pytest

from workspace import Workspace


@pytest.fixture
def work(tmp_path, monkeypatch, capsys):
    """An empty current folder, with helpers to fill it and run knnscore in it."""
    monkeypatch.chdir(tmp_path)
    return Workspace(tmp_path, capsys)


@pytest.fixture(scope="session")
def published_data():
    folder = os.environ.get("KNNSCORE_TEST_DATA")
    if not folder:
        pytest.skip("KNNSCORE_TEST_DATA does not name the folder of published tables")
    return Path(folder).resolve()


@pytest.fixture
def shards_of(monkeypatch):
    """Makes later fits cut shards of at most so many rows, and keep their work in files."""

    def limit(rows, *, in_cells=True):
        monkeypatch.setattr("knnscore.reference.sharding.MOST_ROWS", rows)
        monkeypatch.setattr("knnscore.plan._SMALL_REFERENCE_BYTES", 0)
        monkeypatch.setattr("knnscore.reference.cells._WIDEST", 32 if in_cells else 0)

    return limit
