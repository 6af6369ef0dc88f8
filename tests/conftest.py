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
