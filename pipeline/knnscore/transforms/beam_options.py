"""Checks Beam's own options, more strictly than Beam does."""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineRunner, create_runner

from knnscore.errors import JobError, unknown_option
from knnscore.job.fields import flag
from knnscore.job.options import OPTIONS


def parse_options(
    keys: Mapping[str, Any], flags: Sequence[str]
) -> tuple[list[str], dict[str, Any]]:
    """A job file's keys and the flags that override them: as one list of flags, and by name."""
    parser = _OptionParser()
    arguments = [*(one for item in keys.items() for one in parser.as_flags(*item)), *flags]
    return arguments, parser.given(arguments)


def named_runner(name: str) -> PipelineRunner:
    try:
        return create_runner(name)
    except (ValueError, ImportError) as error:
        raise JobError(f"--runner {name} cannot be used: {error}") from None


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
            known = [*OPTIONS, *(name[2:] for name in self._option_string_actions)]
            raise unknown_option(key, known)
        if action.nargs == 0:
            yield from [f"--{key}"] * bool(value)
            return
        for item in value if isinstance(value, list | tuple) else [value]:
            yield f"--{key}={json.dumps(item) if isinstance(item, dict) else item}"

    def given(self, arguments: Sequence[str]) -> dict[str, Any]:
        """The options that differ from Beam's defaults."""
        parsed, unknown = self.parse_known_args(arguments)
        if unknown and (name := unknown[0].partition("=")[0]) in map(flag, OPTIONS):
            raise JobError(f"{name} is not an option of this command.")
        if unknown:
            known = [*map(flag, OPTIONS), *self._option_string_actions]
            raise unknown_option(unknown[0].partition("=")[0], known)
        defaults = vars(self.parse_args([]))
        return {key: value for key, value in vars(parsed).items() if value != defaults[key]}
