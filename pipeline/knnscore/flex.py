"""The program that Dataflow's Flex Template launcher starts.

The launcher passes every template parameter, and its own options, as `--name=value`. Parameters
are named as job-file keys are, and `job` is the job file.
"""

import sys
from collections.abc import Sequence

from knnscore.cli import main
from knnscore.job.fields import flag, is_switch
from knnscore.job.options import OPTIONS
from knnscore.streams import make_streams_safe


def as_command_line(parameters: Sequence[str]) -> list[str]:
    arguments = ["run"]
    for parameter in parameters:
        key, _, value = parameter.removeprefix("--").partition("=")
        if key == "job":
            arguments.insert(1, value)
        elif key not in OPTIONS:
            arguments.append(parameter)
        elif is_switch(OPTIONS[key]) and value.lower() in ("true", "false"):
            arguments.append(flag(key if value.lower() == "true" else f"no_{key}"))
        else:
            arguments.append(f"{flag(key)}={value}")
    return arguments


if __name__ == "__main__":
    make_streams_safe()
    raise SystemExit(main(as_command_line(sys.argv[1:])))
