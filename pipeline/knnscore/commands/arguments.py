"""Builds the flags from the job's declaration, and tells them from those meant for Beam."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from knnscore.errors import JobError
from knnscore.job.fields import flag, is_switch, shown
from knnscore.job.options import JOBS, OPTIONS
from knnscore.version import VERSION

_COMMANDS = {
    "run": "Score query files against a reference or a saved model, and publish the result.",
    "fit": "Fit a reference once, and save the model for `run --model`.",
    "check": "Validate a job, its files' headers and a sample of their rows. Writes nothing.",
    "evaluate": "Score a labelled table against itself, to see how good a job is.",
    "tune": "Rank k, weights, metric and scaling on a labelled table; save the best job.",
}
_PATHS = ("reference", "model", "queries", "output")
_REPEATABLE = ("reference", "queries", "require")
_EPILOG = (
    "Each option is also a key of the job file (--max-rejected is max_rejected), and a flag "
    "overrides the file. Beam's own flags, such as --runner, pass through. Exit status: 0 done, "
    "2 invalid job, 3 unusable data, 4 failed gate, 1 anything else."
)


@dataclass(frozen=True)
class Invocation:
    """A command line, taken apart but not yet validated."""

    command: str
    job_file: str | None
    options: dict[str, Any]
    beam_flags: list[str]
    verbose: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise JobError(f"{message[0].upper()}{message[1:]}.\nSee `{self.prog} --help`.")


def parse(arguments: Sequence[str]) -> Invocation:
    """Raises JobError for a malformed line, and exits after printing help or the version."""
    parser = _Parser(
        prog="knnscore",
        description="Exact k-nearest-neighbour scoring of CSV and Parquet files.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"knnscore {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            usage=f"knnscore {name} [JOB.toml] [options] [Beam options]",
            epilog=_EPILOG,
            allow_abbrev=False,
        )
        _declare_options(command, name)
    parsed, others = parser.parse_known_args(arguments or ["--help"])
    options = vars(parsed)
    job_file, beam_flags = _take_job_file(others, first="".join(arguments[1:2]))
    return Invocation(options.pop("command"), job_file, options, beam_flags, options.pop("verbose"))


def declared_options() -> list[tuple[str, FieldInfo]]:
    """The job's options in the order in which they are shown: its paths first."""
    return sorted(OPTIONS.items(), key=lambda item: item[0] not in _PATHS)


def commands_with(key: str) -> list[str]:
    """The commands that take an option. `check` takes those of `run`."""
    return [name for name in _COMMANDS if key in JOBS.get(name, JOBS["run"]).model_fields]


def shown_value(field: FieldInfo) -> str:
    """What stands after the flag; empty for a switch."""
    choices = [
        choice
        for kind in (field.annotation, *get_args(field.annotation))
        if get_origin(kind) is Literal
        for choice in get_args(kind)
    ]
    return shown(field).value or ("{" + ",".join(choices) + "}" if choices else "")


def shown_default(field: FieldInfo) -> str | None:
    """The default in words, if there is one to tell."""
    has_plain_default = not field.is_required() and field.default and field.default is not True
    return shown(field).default or (str(field.default) if has_plain_default else None)


def _declare_options(parser: argparse.ArgumentParser, command: str) -> None:
    for key, field in declared_options():
        if command not in commands_with(key):
            continue
        default = shown_default(field)
        text = f"{field.description}{f' Default: {default}.' if default else ''}".replace("%", "%%")
        if is_switch(field):
            parser.add_argument(
                flag(key), dest=key, action=argparse.BooleanOptionalAction, help=text
            )
        elif key in _REPEATABLE:
            parser.add_argument(flag(key), action="append", metavar=shown_value(field), help=text)
        else:
            parser.add_argument(flag(key), dest=key, metavar=shown_value(field), help=text)
    parser.add_argument(
        "--verbose", action="store_true", help="Show Beam's and TensorFlow's logs, and tracebacks."
    )


def _take_job_file(arguments: Sequence[str], first: str) -> tuple[str | None, list[str]]:
    """The job file is named `*.toml`, or is the `first` argument after the command."""
    job_file, beam_flags = None, []
    previous = ""
    for argument in arguments:
        is_value = previous.startswith("-") and "=" not in previous
        if argument.startswith("-") or (is_value and not argument.endswith(".toml")):
            beam_flags.append(argument)
        elif job_file is None and (argument.endswith(".toml") or argument == first):
            job_file = argument
        else:
            raise JobError(
                f"{argument} follows no option.\nIf the shell expanded a pattern, put the pattern "
                "in quotes. To name several files, repeat --queries or --reference."
            )
        previous = argument
    return job_file, beam_flags
