"""Merges a job file with overriding options, and makes the job's paths absolute."""

import datetime as dt
import os
import posixpath
import re
import tomllib
from collections.abc import Callable, Mapping
from typing import Any

import tomli_w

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
        if (
            meant
            and meant not in values
            and (Job.model_fields[meant].is_required() or meant == "queries")
        ):
            values[key] = foreign[key]
    job = Job.parse(values)

    def paths(fill: Callable[[str], str]) -> dict[str, Any]:
        def resolve(key: str, path: str) -> str:
            return absolute(
                fill(path), posixpath.dirname(file) if file and key not in overrides else ""
            )

        lists = {
            key: tuple(resolve(key, path) for path in getattr(job, key))
            for key in ("reference", "queries")
        }
        return lists | {"output": resolve("output", job.output)}

    others = {key: Job.model_fields[key].default for key in job.unused}
    resolved = job.model_copy(update=paths(lambda path: _fill_date(path, job.date)) | others)
    resolved._undated = paths(str) | {"require": job.require}
    return resolved, foreign


def as_toml(job: Job, changes: Mapping[str, Any]) -> str:
    """A job file for `run` with some settings changed. It scores into a folder beside the job's."""
    passing = {
        "command",
        "date",
        "overwrite",
        *job.unused,
        *job.model_copy(update={"command": "run"}).unused,
    }
    values = job.model_dump(mode="json", exclude_defaults=True, exclude=passing)
    values |= job._undated | {"output": f"{job._undated['output']}-scores", **changes}
    if values["weights"] != "gaussian":
        values.pop("bandwidth", None)
    return tomli_w.dumps({key: value for key, value in values.items() if value not in (None, ())})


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


def absolute(path: str, base: str = "") -> str:
    if not storage.is_url(path):
        path = posixpath.join(base, os.path.expanduser(path))
    scheme, marker, rest = path.partition("://")
    return f"{scheme}://{posixpath.normpath(rest)}" if marker else os.path.abspath(path)
