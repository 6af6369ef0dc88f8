"""A failed run's reason, left in `_work/` for people and for a driver on another machine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from knnscore import storage
from knnscore.errors import DataError, GateError, JobError, KnnscoreError, ReferenceRejected
from knnscore.publish.folder import FAILURE, OutputFolder
from knnscore.publish.formats import part_writer
from knnscore.publish.manifest import REJECTED_REFERENCE, to_bytes

_KINDS = {kind.exit_code: kind for kind in (KnnscoreError, JobError, DataError, GateError)}


@contextmanager
def recording_failure(
    folder: OutputFolder, kind: type[KnnscoreError] = KnnscoreError, launch: str | None = None
) -> Iterator[None]:
    """Records an expected failure of this kind on its way out, unless `launch` lost the folder."""
    try:
        with explaining_system_errors():
            yield
    except kind as error:
        # On a full disk this fails too, and must not hide the failure that it is about.
        with suppress(OSError):
            if launch is None or folder.launch() == launch:
                _record(folder, error)
        raise


@contextmanager
def explaining_system_errors() -> Iterator[None]:
    """Turns a full disk, a denied permission or exhausted memory into an expected failure."""
    try:
        yield
    except OSError as error:
        raise KnnscoreError(
            f"A file operation failed: {error}\nCorrect that, and run the same command again."
        ) from error
    except MemoryError as error:
        raise KnnscoreError(
            "The run is out of memory.\nGive it more, or set --memory to what it has."
        ) from error


def _record(folder: OutputFolder, error: KnnscoreError) -> None:
    if isinstance(error, ReferenceRejected):
        path = f"{folder.work}/{FAILURE}_{REJECTED_REFERENCE}.parquet"
        with part_writer(path) as writer:
            writer.write(error.rejected)
        error.args = (f"{error}\nThe rejected rows are listed in {path}",)
    reason = {"exit_code": error.exit_code, "message": str(error)}
    folder.write(_path(folder), to_bytes(reason))


def recorded_failure(folder: OutputFolder) -> KnnscoreError | None:
    content = storage.read_bytes(_path(folder))
    if content is None:
        return None
    reason = json.loads(content)
    return _KINDS[reason["exit_code"]](reason["message"])


def _path(folder: OutputFolder) -> str:
    return f"{folder.work}/{FAILURE}.json"
