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
from knnscore.errors import JobError, check_path, nearest_name
from knnscore.job.options import (
    JOBS,
    OPTIONS,
    FitJob,
    HeldOutJob,
    Job,
    RunFromModelJob,
    RunJob,
    TuneJob,
)
from knnscore.job.saved import SavedSettings, with_saved
from knnscore.job.settings import Options

_PLACEHOLDER = re.compile(r"\{(\w+)(?::([^{}]+))?\}")
_START_OF_DATED_NAME = re.compile(r"(?<![^/])(?=[^/]*\{date)")
_CREDENTIAL = re.compile(r"secret|password|token|credential|(access|api)_key")
# What best.toml takes from the tuned job, flags included. The rest comes from its file alone,
# since a flag such as --date or --folds is about that one launch.
_FROM_THE_JOB = set(Job.model_fields) - {"date", "overwrite"}


def load_job(
    command: str,
    file: str | None,
    options: Mapping[str, Any],
    saved_settings: Callable[[str, Mapping[str, Any], bool], SavedSettings | None],
    *,
    needs_output: bool = True,
) -> tuple[Job, dict[str, Any]]:
    """The job that a job file and overriding options describe, and the keys left for Beam.

    The job's paths come back absolute and with the date filled in. Its output is empty if it
    neither has nor needs one. `saved_settings` takes a path, the job's values and whether the job
    is to replace what is there. It gives the settings of the model at that path, if one is.
    """
    kind, written = JOBS[command], _read_file(file) if file else {}
    overrides = {key: value for key, value in options.items() if value is not None}
    values = _merged(kind, written, overrides)
    home, date = posixpath.dirname(file or ""), _Date.parse({"date": values.get("date")}).date

    def resolve(key: str, path: str, fill: bool = True) -> str:
        return absolute(_fill_date(path, date) if fill else path, "" if key in overrides else home)

    if "model" in kind.model_fields and isinstance(values.get("model"), str | os.PathLike):
        model = resolve("model", os.fspath(values["model"]))
        in_place = kind is FitJob and model == resolve("output", str(values.get("output")))
        if saved := saved_settings(model, values, in_place):
            kind = RunFromModelJob if kind is RunJob else kind
            values = with_saved(values, saved, kind)
        elif in_place:
            del values["model"]  # The first of a series of fits, each of which replaces the last.
        else:
            raise no_model(model)
    lacks_output = not needs_output and "output" not in values
    job, beam_keys = _parse(
        kind, values | {"date": date} | ({"output": "none"} if lacks_output else {})
    )
    output = job.output
    if isinstance(job, HeldOutJob) and "queries" in values and "output" not in overrides:
        # Each night's folder is left for that night's run.
        output = _START_OF_DATED_NAME.sub(f"_{command}/", output, count=1)
    paths: dict[str, Any] = {
        key: resolve(key, given[0]) if key == "model" else tuple(resolve(key, one) for one in given)
        for key, given in job.input_paths.items()
    }
    resolved = job.model_copy(
        update=paths | {"output": "" if lacks_output else resolve("output", output)}
    )
    if isinstance(resolved, TuneJob):
        kept = {key: value for key, value in written.items() if key not in _FROM_THE_JOB}
        kept |= {key: overrides[key] for key in ("queries", "require") if key in overrides}
        for key, given in (("reference", job.reference), ("queries", kept.get("queries", ()))):
            listed = [given] if isinstance(given, str | os.PathLike) else given
            kept[key] = tuple(resolve(key, os.fspath(path), fill=False) for path in listed)
        kept.pop("model", None)  # It was fitted with other settings.
        kept["output"] = _output_of_best(
            written.get("output"), home, resolve("output", output, fill=False)
        )
        resolved._for_best = _without_credentials(kept)
    return resolved, beam_keys


class _Date(Options):
    date: dt.date = Job.model_fields["date"]  # type: ignore[assignment]


def _merged(
    kind: type[Job], written: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """One job file may serve both `fit` and `run`, and name the model that passes between them."""
    values = {**written, **overrides}
    if kind is RunJob and not {"model", "reference"} <= overrides.keys():
        if "reference" in overrides or "model" not in values:
            values.pop("model", None)
        else:
            values.pop("reference", None)
    if kind is FitJob and "queries" in written and "output" not in overrides:
        values.pop("output", None)
        values |= {"output": written["model"]} if "model" in written else {}
    return values


def _parse(kind: type[Job], values: Mapping[str, Any]) -> tuple[Job, dict[str, Any]]:
    """Keys that are for other commands are passed over."""
    own = {key: value for key, value in values.items() if key in kind.model_fields}
    foreign = {key: value for key, value in values.items() if key not in OPTIONS}
    required = {
        "reference",
        *(key for key, field in kind.model_fields.items() if field.is_required()),
    }
    for key in foreign:
        # A misspelt required key would otherwise be reported only as missing.
        meant = nearest_name(key, OPTIONS)
        if meant in required and meant not in own:
            own[key] = foreign[key]
    return kind.parse(own), foreign


def no_model(path: str) -> JobError:
    return JobError(f"There is no model in {path}\nMake one with `knnscore fit`.")


def _output_of_best(written: object, home: str, tuning_folder: str) -> str:
    """The job file's own output, unless it has none or the tuning has taken that folder."""
    if isinstance(written, str) and absolute(written, home) != tuning_folder:
        return absolute(written, home)
    return f"{tuning_folder}-scores"


def _without_credentials(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if not _CREDENTIAL.search(key)}


def as_toml(job: TuneJob, changes: Mapping[str, Any]) -> str:
    """The job that was tuned, as a job file for `run` with some settings changed."""
    values = job.model_dump(mode="json", exclude_defaults=True, include=_FROM_THE_JOB)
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
    check_path(path)
    scheme, marker, rest = path.partition("://")
    return f"{scheme}://{posixpath.normpath(rest)}" if marker else os.path.abspath(path)
