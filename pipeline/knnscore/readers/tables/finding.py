"""Recognises a table by its log, and loads it through the library for its format."""

import posixpath
import re
from collections.abc import Sequence
from importlib import import_module

from knnscore import storage
from knnscore.errors import DataError, JobError, KnnscoreError
from knnscore.readers.tables.snapshot import Snapshot
from knnscore.storage import Entry

_DELTA, _ICEBERG = "Delta Lake", "Iceberg"
# The folder in which each format keeps its log, and a name that shows it to be one.
_LOGS = {
    _DELTA: ("_delta_log", re.compile(r"\d{20}\..+")),
    _ICEBERG: ("metadata", re.compile(r"(v\d+|\d+-[-0-9a-f]{36})(\.gz)?\.metadata\.json(\.gz)?")),
    "Hudi": (".hoodie", re.compile(r"hoodie\.properties")),
    "Paimon": ("snapshot", re.compile("EARLIEST")),
}
_EXTRAS = {_DELTA: "delta", _ICEBERG: "iceberg"}


class Tables:
    """Remembers what it has found, so make a new one for each look at the input."""

    def __init__(self) -> None:
        self._kinds: dict[str, str | None] = {}
        self._snapshots: dict[str, Snapshot] = {}

    def at(self, folder: str, entries: Sequence[Entry]) -> Snapshot | None:
        """The table whose root is the folder that has these entries."""
        subfolders = {entry.name for entry in entries if entry.is_folder}
        for kind, (log, _) in _LOGS.items():
            if log in subfolders and _log_names(folder, kind, is_visible=True):
                self._kinds[folder] = kind
                return self.load(folder)
        return None

    def around(self, path: str) -> tuple[Snapshot, list[str]] | None:
        """The table that a file or folder lies in, and the names that lead there from its root."""
        parts = storage.real_path(path).split("/")
        top = 3 if storage.is_url(path) else 2
        for depth in range(len(parts) - 1, top - 1, -1):
            kind = self._kind(root := "/".join(parts[:depth]))
            if kind and _holds_data(kind, parts[depth]):
                return self.load(root), parts[depth:]
        return None

    def described_by(self, file: str) -> Snapshot | None:
        """The Iceberg table whose metadata file this is."""
        return self.load(file) if _is_iceberg_metadata(file) else None

    def load(self, address: str) -> Snapshot:
        """The current snapshot of the table with this root folder or metadata file."""
        if address not in self._snapshots:
            kind = _ICEBERG if _is_iceberg_metadata(address) else self._kind(address)
            if kind is None:
                raise DataError(f"The log of the table {address} was removed during the run.")
            self._snapshots[address] = _load(kind, address)
        return self._snapshots[address]

    def _kind(self, folder: str) -> str | None:
        if folder not in self._kinds:
            kinds = (kind for kind in _LOGS if _log_names(folder, kind, is_visible=False))
            self._kinds[folder] = next(kinds, None)
        return self._kinds[folder]


def _log_names(root: str, kind: str, *, is_visible: bool) -> list[str]:
    """The files of a table's log. Unless it was seen to exist, a denial is taken for absence:
    a job need have no rights above its input.
    """
    log, pattern = _LOGS[kind]
    try:
        entries = storage.at(root).entries(f"{root}/{log}")
    except PermissionError:
        if is_visible:
            raise
        return []
    return [entry.name for entry in entries if pattern.fullmatch(entry.name)]


def _holds_data(kind: str, name: str) -> bool:
    """Whether a name in a table's root is the table's, and not someone's folder beside its data."""
    return kind not in _EXTRAS or "=" in name or name == "data" or name.endswith(".parquet")


def _is_iceberg_metadata(path: str) -> bool:
    return bool(_LOGS[_ICEBERG][1].fullmatch(posixpath.basename(path)))


def _load(kind: str, address: str) -> Snapshot:
    if kind not in _EXTRAS:
        raise JobError(
            f"{address} is a {kind} table, which knnscore does not read: its files also hold rows "
            "that were replaced or deleted.\nExport its current rows as Parquet, and give those."
        )
    try:
        reader = import_module(f"{__package__}.{_EXTRAS[kind]}")
    except ImportError as error:
        raise JobError(
            f"The {kind} table {address} needs {error.name}, which is not installed.\n"
            f"Install knnscore with its [{_EXTRAS[kind]}] extra."
        ) from None
    try:
        if kind == _DELTA:
            snapshot: Snapshot = reader.load(address)
        elif _is_iceberg_metadata(address):
            snapshot = reader.load_version(address)
        else:
            snapshot = reader.load(address, _log_names(address, kind, is_visible=True))
    except (KnnscoreError, storage.StoreError):
        raise
    except Exception as error:
        # The libraries have no common class for what a damaged or unsupported log raises.
        raise DataError(f"The {kind} table {address} cannot be read: {error}") from error
    return snapshot
