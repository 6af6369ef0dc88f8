"""Finds a job's input files, and reads their headers."""

from collections.abc import Collection, Sequence

from knnscore import storage
from knnscore.errors import DataError, JobError
from knnscore.job import FileSettings, Job
from knnscore.publish.folder import is_output
from knnscore.publish.manifest import Inputs
from knnscore.readers.encoding import Encoding
from knnscore.readers.files import InputFile, changed_during_run, partition_of
from knnscore.readers.layout import Expected
from knnscore.readers.listed import ListedFile
from knnscore.readers.listing import list_files
from knnscore.readers.names import fold
from knnscore.readers.tables.finding import Tables
from knnscore.readers.tables.snapshot import Snapshot
from knnscore.schema import Roles
from knnscore.storage.options import JobThreads

_REQUESTS_AT_ONCE = 8


def find_inputs(job: Job, *, quiet: bool = False) -> Inputs:
    """Lists the job's files as they are now, leaving out what knnscore itself has written.

    Unless `quiet`, the log names the files that were passed over.
    """
    reference = list_files(job.reference, required=True, is_output=is_output, quiet=quiet)
    queries = list_files(
        job.input_paths.get("queries", ()),
        required=not job.allow_empty,
        is_output=is_output,
        quiet=quiet,
    )
    inputs = Inputs(reference, queries)
    output, real_path = storage.real_path(job.output).rstrip("/") + "/", storage.resolver()
    for stamp in (*inputs.reference, *inputs.queries):
        if job.output and real_path(stamp.path).startswith(output):
            raise JobError(
                f"--output {job.output} contains the input {stamp.path}.\n"
                "A run needs a folder of its own. Choose another --output."
            )
    return inputs


def open_reference(files: Sequence[ListedFile], settings: FileSettings) -> tuple[InputFile, ...]:
    required = (*(settings.features or ()), *settings.reference_columns)
    ids = (settings.id,) if settings.id else ()
    expected = Expected(
        required,
        ids,
        numeric=required if settings.features else None,
        columns=settings.columns,
        delimiter=settings.delimiter,
        decimal=settings.decimal,
        encoding=_encoding(files, settings, settings.reference_encoding, "--reference-encoding"),
    )
    opened = _open(files, expected, asked_for=(*required, *ids))
    if not opened:
        raise DataError(f"The reference has no rows: {files[0].path}")
    return opened


def open_queries(
    files: Sequence[ListedFile], roles: Roles, settings: FileSettings
) -> tuple[InputFile, ...]:
    required = tuple(name for name in roles.of_queries if name != roles.target)
    expected = Expected(
        required,
        (roles.target,),
        numeric=(*roles.features, roles.target),
        columns=settings.columns,
        omittable=roles.target,
        delimiter=settings.delimiter,
        decimal=settings.decimal,
        encoding=_encoding(files, settings, settings.query_encoding, "--query-encoding"),
    )
    by_default = () if settings.features else roles.features
    return _open(files, expected, asked_for=set(required).difference(by_default))


def _encoding(
    files: Sequence[ListedFile], settings: FileSettings, own: str | None, flag: str
) -> Encoding:
    return Encoding(own or settings.encoding, flag, is_certain=bool(own) and len(files) == 1)


def _open(
    files: Sequence[ListedFile], expected: Expected, asked_for: Collection[str]
) -> tuple[InputFile, ...]:
    """A `name=value` folder above the path that was given counts only if it is `asked_for`."""
    tables, wanted = Tables(), set(map(fold, asked_for))
    snapshots = [_snapshot(file, tables) for file in files]

    def open_file(file: ListedFile, table: Snapshot | None) -> InputFile:
        above = table.root.split("/") if table else file.path.split("/")[:-1]
        named = [one for one in above if "=" in one and fold(partition_of(one)[0]) in wanted]
        return InputFile.open(file.stamp, expected, [*named, *file.partitions], table)

    with JobThreads(_REQUESTS_AT_ONCE) as pool:
        # Threads hide an object store's latency, but would only slow the reading of local headers.
        each = pool.map if any(storage.is_url(file.path) for file in files) else map
        return tuple(file for file in each(open_file, files, snapshots) if not file.is_blank)


def _snapshot(file: ListedFile, tables: Tables) -> Snapshot | None:
    """The table that a file belongs to, which must still read it as it did when it was listed."""
    if not file.table:
        return None
    table = tables.load(file.table)
    if file.path not in table.files or table.digest(table.files[file.path]) != file.table_digest:
        raise changed_during_run(file.path)
    return table
