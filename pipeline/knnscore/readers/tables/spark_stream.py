"""Reads the log in which a Spark streaming job lists the files that it has committed."""

import json
import posixpath
from urllib.parse import unquote

from knnscore import storage
from knnscore.errors import DataError

STREAM_LOG = "_spark_metadata"


def committed_names(root: str) -> set[str]:
    """The names of the committed files. A failed task leaves others, with the same rows."""
    log = f"{root}/{STREAM_LOG}"
    batches = {
        entry.name: int(number)
        for entry in storage.at(log).entries(log)
        if (number := entry.name.removesuffix(".compact")).isdigit()
    }
    # A compacted batch lists all the files before it as well.
    start = max((number for name, number in batches.items() if "." in name), default=0)
    names = set()
    for name in (name for name, number in batches.items() if number >= start):
        _version, *lines = (storage.read_bytes(f"{log}/{name}") or b"\n").splitlines()
        try:
            names |= {posixpath.basename(unquote(json.loads(line)["path"])) for line in lines}
        except (ValueError, KeyError) as error:
            raise DataError(f"Spark's log {log}/{name} cannot be read: {error}") from error
    return names
