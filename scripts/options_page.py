"""Writes docs/options.md from the options' one declaration."""

from pathlib import Path

from knnscore.commands.arguments import commands_with, declared_options, shown_default, shown_value
from knnscore.job.fields import flag

PAGE = Path(__file__).resolve().parents[1] / "docs/options.md"

INTRODUCTION = """\
<!-- Written by scripts/options_page.py. -->
# Options

    knnscore run      [JOB.toml] [options] [Beam options]
    knnscore fit      [JOB.toml] [options] [Beam options]
    knnscore check    [JOB.toml] [options]
    knnscore evaluate [JOB.toml] [options] [Beam options]
    knnscore tune     [JOB.toml] [options] [Beam options]

Each option is also a key of the job file and a Python keyword: `--max-rejected` is `max_rejected`.
Flags override the file, and `--no-neighbors` turns off a switch. Paths in a file are relative to
it. One file may hold the keys of all the commands, and Beam's options too. A name that neither
knnscore nor Beam knows is an error. With `--model`, `--reference` is not needed for `run`, and the
[model's own settings](models.md#scoring-from-a-model) stand in for the defaults.

| option | meaning | default |
| --- | --- | --- |
"""


def render() -> str:
    rows = []
    for key, field in declared_options():
        usage, commands = f"{flag(key)} {shown_value(field)}".strip(), commands_with(key)
        only = "" if commands == commands_with("target") else f" For {', '.join(commands)}."
        default = "required" if field.is_required() else shown_default(field) or ""
        rows.append(f"| `{usage}` | {field.description}{only} | {default} |\n")
    return INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(render())
