"""Merges a job file with overriding options, and makes the job's paths absolute."""

import datetime as dt
import os
import posixpath
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from knnscore import storage
from knnscore.errors import JobError, nearest_name
from knnscore.job.options import Job

_PLACEHOLDER = re.compile(r"\{(\w+)(?::([^{}]+))?\}")


def load_job(file: str | None, options: Mapping[str, Any]) -> tuple[Job, dict[str, Any]]:
    """The job that a job file and overriding options describe, and the keys left for Beam.

    The job's paths come back absolute and with the date filled in.
    """
    overrides = {key: value for key, value in options.items() if value is not None}
    values = (_read_file(file) if file else {}) | overrides
    foreign = {key: values.pop(key) for key in list(values) if key not in Job.model_fields}
    for key in foreign:
        # A misspelt required key would otherwise be reported only as missing.
        meant = nearest_name(key, Job.model_fields)
        if meant and meant not in values and Job.model_fields[meant].is_required():
            values[key] = foreign[key]
    job = Job.parse(values)

    def resolve(key: str, path: str) -> str:
        base = posixpath.dirname(file) if file and key not in overrides else ""
        return _absolute(_fill_date(path, job.date), base)

    paths = {
        "reference": tuple(resolve("reference", path) for path in job.reference),
        "queries": tuple(resolve("queries", path) for path in job.queries),
        "output": resolve("output", job.output),
    }
    return job.model_copy(update=paths), foreign


def _read_file(file: str) -> dict[str, Any]:
    try:
        content = storage.read_bytes(file)
        if content is None:
            raise JobError(f"There is no job file {file}")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise JobError(f"The job file {file} cannot be read: {error}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise JobError(f"The job file {file} is not valid TOML: {error}.") from None


def _fill_date(path: str, date: dt.date) -> str:
    def fill(placeholder: re.Match[str]) -> str:
        if placeholder[1] != "date":
            raise JobError(f"{path} holds {placeholder[0]}, but only {{date}} can be filled in.")
        return format(date, placeholder[2] or "")

    return _PLACEHOLDER.sub(fill, path)


def _absolute(path: str, base: str) -> str:
    if not storage.is_url(path):
        path = posixpath.join(base, os.path.expanduser(path))
    scheme, marker, rest = path.partition("://")
    return f"{scheme}://{posixpath.normpath(rest)}" if marker else os.path.abspath(path)
