"""Checks Beam's own options, picks the runner, and runs a transform on it."""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import create_runner

from knnscore.errors import JobError, unknown_option
from knnscore.job import Job, flag

# Any other option may hold a credential, so the manifest gets its name alone.
_SAFE_TO_PUBLISH = {
    *("runner", "project", "region", "job_name", "environment_type", "flink_version"),
    *("parallelism", "num_workers", "max_num_workers", "machine_type"),
    *("direct_num_workers", "direct_running_mode"),
}


class Engine:
    """Beam options from a job file's `keys` and from command-line `flags`, which win."""

    def __init__(self, keys: Mapping[str, Any], flags: Sequence[str]) -> None:
        parser = _OptionParser()
        arguments = [*chain.from_iterable(parser.as_flags(*item) for item in keys.items()), *flags]
        self._given = parser.given(arguments)
        self._options = PipelineOptions(arguments)
        name = self._options.view_as(StandardOptions).runner or "DirectRunner"
        self.name = "DirectRunner" if name.lower() in ("direct", "directrunner") else name
        try:
            # Beam's DirectRunner downloads another engine when it can; this one is in-process.
            self._runner = FnApiRunner() if self.name == "DirectRunner" else create_runner(name)
        except (ValueError, ImportError) as error:
            raise JobError(f"--runner {name} cannot be used: {error}") from None

    def describe(self) -> dict[str, Any]:
        """The options that were given, with no value that could be a credential."""
        shown = {
            key: value if key in _SAFE_TO_PUBLISH else "(withheld)"
            for key, value in self._given.items()
        }
        return shown | {"runner": self.name}

    def run(self, transform: beam.PTransform) -> None:
        """Returns when the runner says that the pipeline has ended, however it did."""
        try:
            pipeline = beam.Pipeline(self._runner, self._options)
        except ValueError as error:
            raise JobError(f"Beam refuses its options. {error}") from None
        _ = pipeline | transform
        pipeline.run().wait_until_finish()


class _OptionParser(argparse.ArgumentParser):
    """Knows every flag of Beam's, and unlike Beam, refuses the rest."""

    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False, conflict_handler="resolve")
        for group in PipelineOptions.__subclasses__():
            group._add_argparse_args(self)

    def add_value_provider_argument(self, *names: str, **details: Any) -> None:
        self.add_argument(*names, **details)

    def error(self, message: str) -> NoReturn:
        raise JobError(f"Beam refuses an option: {message}.")

    def as_flags(self, key: str, value: Any) -> Iterator[str]:
        """The flags that say what a job-file key does."""
        action = self._option_string_actions.get(f"--{key}")
        if action is None:
            known = [*Job.model_fields, *(name[2:] for name in self._option_string_actions)]
            raise unknown_option(key, known)
        if action.nargs == 0:
            yield from [f"--{key}"] * bool(value)
            return
        for item in value if isinstance(value, list | tuple) else [value]:
            yield f"--{key}={json.dumps(item) if isinstance(item, dict) else item}"

    def given(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The options that differ from Beam's defaults."""
        parsed, unknown = self.parse_known_args(arguments)
        if unknown:
            known = [*map(flag, Job.model_fields), *self._option_string_actions]
            raise unknown_option(unknown[0].partition("=")[0], known)
        defaults = vars(self.parse_args([]))
        return {key: value for key, value in vars(parsed).items() if value != defaults[key]}
