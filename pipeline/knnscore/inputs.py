"""Finds a job's input files, and reads their headers."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from knnscore import storage
from knnscore.errors import DataError, JobError
from knnscore.job import FileSettings, Job
from knnscore.publish.folder import is_output
from knnscore.publish.manifest import Inputs
from knnscore.readers.files import InputFile
from knnscore.readers.layout import Expected
from knnscore.readers.listing import list_files
from knnscore.schema import Roles

_REQUESTS_AT_ONCE = 8


def find_inputs(job: Job) -> Inputs:
    """Lists the job's files as they are now, leaving out what knnscore itself has written."""
    reference = list_files(job.reference, required=True, is_output=is_output)
    queries = list_files(job.queries, required=not job.allow_empty, is_output=is_output)
    inputs = Inputs(reference, queries)
    output, real_path = storage.real_path(job.output).rstrip("/") + "/", storage.resolver()
    for stamp in (*inputs.reference, *inputs.queries):
        if job.output and real_path(stamp.path).startswith(output):
            raise JobError(
                f"--output {job.output} contains the input {stamp.path}.\n"
                "A run needs a folder of its own. Choose another --output."
            )
    return inputs


def open_reference(
    stamps: Sequence[storage.FileStamp], settings: FileSettings
) -> tuple[InputFile, ...]:
    required = (*(settings.features or ()), *settings.reference_columns)
    ids = (settings.id,) if settings.id else ()
    files = _open(
        settings, stamps, required, ids, required if settings.features else None, omittable=None
    )
    if not files:
        raise DataError(f"The reference has no rows: {stamps[0].path}")
    return files


def open_queries(
    stamps: Sequence[storage.FileStamp], roles: Roles, settings: FileSettings
) -> tuple[InputFile, ...]:
    required = tuple(name for name in roles.of_queries if name != roles.target)
    numeric = (*roles.features, roles.target)
    return _open(settings, stamps, required, (roles.target,), numeric, omittable=roles.target)


def _open(
    job: FileSettings,
    stamps: Sequence[storage.FileStamp],
    required: tuple[str, ...],
    optional: tuple[str, ...],
    numeric: tuple[str, ...] | None,
    *,
    omittable: str | None,
) -> tuple[InputFile, ...]:
    expected = Expected(
        required,
        optional,
        numeric,
        job.columns,
        omittable,
        job.delimiter,
        job.decimal,
        job.encoding,
    )
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        # Threads hide an object store's latency, but would only slow the reading of local headers.
        each = pool.map if any(storage.is_url(stamp.path) for stamp in stamps) else map
        files = each(partial(InputFile, expected=expected), stamps)
        return tuple(file for file in files if not file.is_blank)
