"""Merges a job file with overriding options, and makes the job's paths absolute."""

import datetime as dt
import os
import posixpath
import re
import tomllib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import tomli_w

from knnscore import storage
from knnscore.errors import JobError, nearest_name
from knnscore.job.options import Job

_PLACEHOLDER = re.compile(r"\{(\w+)(?::([^{}]+))?\}")
_START_OF_DATED_NAME = re.compile(r"(?<![^/])(?=[^/]*\{date)")
_CREDENTIAL = re.compile(r"secret|password|token|credential|(access|api)_key")
# As flags, these are about one launch, not about the job.
_PER_LAUNCH = {"date", "overwrite"}


def load_job(
    file: str | None, options: Mapping[str, Any], *, needs_output: bool = True
) -> tuple[Job, dict[str, Any]]:
    """The job that a job file and overriding options describe, and the keys left for Beam.

    The job's paths come back absolute and with the date filled in. Its output is empty if it
    neither has nor needs one.
    """
    written = _read_file(file) if file else {}
    overrides = {key: value for key, value in options.items() if value is not None}
    values = written | overrides
    lacks_output = not needs_output and "output" not in values
    job, beam_keys = _parse(values | {"output": "none"} if lacks_output else values)
    home = posixpath.dirname(file or "")

    def paths(output: str, fill: Callable[[str], str]) -> dict[str, Any]:
        def resolve(key: str, path: str) -> str:
            return absolute(fill(path), "" if key in overrides else home)

        lists = {
            key: tuple(resolve(key, path) for path in getattr(job, key))
            for key in ("reference", "queries")
        }
        return lists | {"output": "" if lacks_output else resolve("output", output)}

    output = job.output
    if job.command != "run" and job.queries and "output" not in overrides:
        # Each night's folder is left for that night's run.
        output = _START_OF_DATED_NAME.sub(f"_{job.command}/", output, count=1)
    others = {key: Job.model_fields[key].default for key in job.unused}
    resolved = job.model_copy(update=paths(output, partial(_fill_date, date=job.date)) | others)
    if job.command == "tune":
        undated = paths(output, str)
        undated["output"] = _output_of_best(written.get("output"), home, undated["output"])
        copied = {*beam_keys, *_file_only_keys(job)}
        kept = {key: value for key, value in written.items() if key in copied}
        resolved._for_best = _without_credentials(kept) | undated | {"require": job.require}
    return resolved, beam_keys


def _parse(values: Mapping[str, Any]) -> tuple[Job, dict[str, Any]]:
    own = {key: value for key, value in values.items() if key in Job.model_fields}
    foreign = {key: value for key, value in values.items() if key not in own}
    required = {"queries", *(key for key, field in Job.model_fields.items() if field.is_required())}
    for key in foreign:
        # A misspelt required key would otherwise be reported only as missing.
        meant = nearest_name(key, Job.model_fields)
        if meant in required and meant not in own:
            own[key] = foreign[key]
    return Job.parse(own), foreign


def _output_of_best(written: object, home: str, tuning_folder: str) -> str:
    """The job file's own output, unless it has none or the tuning has taken that folder."""
    if isinstance(written, str) and absolute(written, home) != tuning_folder:
        return absolute(written, home)
    return f"{tuning_folder}-scores"


def _file_only_keys(job: Job) -> set[str]:
    """The keys that best.toml takes from the job file alone, and never from a flag."""
    return _PER_LAUNCH | job.model_copy(update={"command": "run"}).unused


def _without_credentials(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if not _CREDENTIAL.search(key)}


def as_toml(job: Job, changes: Mapping[str, Any]) -> str:
    """The job that was tuned, as a job file for `run` with some settings changed."""
    left_out = {"command", *job.unused, *_file_only_keys(job)}
    values = job.model_dump(mode="json", exclude_defaults=True, exclude=left_out)
    values |= job._for_best | dict(changes)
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
    storage.check_name(path)
    scheme, marker, rest = path.partition("://")
    return f"{scheme}://{posixpath.normpath(rest)}" if marker else os.path.abspath(path)
