"""Writes docs/options.md from the options' one declaration."""

from pathlib import Path

from knnscore.commands.arguments import declared_options, shown_default, shown_value
from knnscore.job.fields import Shown, flag, shown

PAGE = Path(__file__).resolve().parents[1] / "docs/options.md"

INTRODUCTION = """\
<!-- Written by scripts/options_page.py. -->
# Options

    knnscore run      [JOB.toml] [options] [Beam options]
    knnscore check    [JOB.toml] [options]
    knnscore evaluate [JOB.toml] [options] [Beam options]
    knnscore tune     [JOB.toml] [options] [Beam options]

Each option is also a key of the job file and a Python keyword: `--max-rejected` is `max_rejected`.
Flags override the file, and `--no-neighbors` turns off a switch. Paths in a file are relative to
it. One file may hold the keys of all four commands, and Beam's options too. A name that neither
knnscore nor Beam knows is an error.

| option | meaning | default |
| --- | --- | --- |
"""


def render() -> str:
    rows = []
    for key, field in declared_options():
        if commands := shown(field).commands:
            usage = f"{flag(key)} {shown_value(field)}".strip()
            only = "" if commands == Shown().commands else f" For {', '.join(commands)}."
            default = "required" if field.is_required() else shown_default(field) or ""
            rows.append(f"| `{usage}` | {field.description}{only} | {default} |\n")
    return INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(render())
