"""The record of a complete run, and the fingerprint that tells whether a job has been done."""

import hashlib
import json
import platform
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

from knnscore import storage
from knnscore.errors import JobError
from knnscore.job import Job, TuneJob
from knnscore.readers.listed import ListedFile
from knnscore.version import VERSION

FORMAT_VERSION = 1

MANIFEST = "manifest.json"
METRICS = "metrics.json"
REPORT = "report.html"
BEST = "best.toml"
MODEL = "model.json"
SUMMARIES = (METRICS, REPORT, BEST, MODEL)
PREDICTIONS = "predictions"
REJECTED = "rejected"
REJECTED_REFERENCE = "rejected_reference"
SHARDS = "shards"
PART_FOLDERS = (PREDICTIONS, REJECTED, REJECTED_REFERENCE, SHARDS)

# The paths are covered by the files that they find, and the rest changes no output.
_NOT_IN_FINGERPRINT = {
    *("reference", "queries", "model", "output"),
    *("date", "overwrite", "wait", "log_format", "memory"),
}
# These decide whether a run is published, but change no part of it.
_ONLY_JUDGING = {"require", "max_rejected", "max_abstained", "allow_empty"}
_LIBRARIES = {"apache-beam", "numpy", "pyarrow", "tensorflow", "tensorflow-cpu"}


@dataclass(frozen=True)
class Inputs:
    """The files that a job's paths found, as they were then, and what identifies any `model`."""

    reference: tuple[ListedFile, ...]
    queries: tuple[ListedFile, ...]
    model: str = ""


@dataclass(frozen=True, order=True)
class OutputFile:
    """A file of a run, by its path within the folder. `rows` is None for one that is no table."""

    path: str
    size: int
    rows: int | None = None


@dataclass(frozen=True)
class Manifest:
    """The part of a stored manifest that knnscore reads back."""

    fingerprint: str
    files: tuple[OutputFile, ...]

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Manifest":
        return cls(stored["fingerprint"], tuple(OutputFile(**file) for file in stored["files"]))

    @classmethod
    def read(cls, folder: str) -> "Manifest | None":
        """None if the folder has no manifest, or one that is not knnscore's."""
        try:
            stored = json.loads(storage.read_bytes(f"{folder}/{MANIFEST}") or b"")
            if "knnscore" not in stored["versions"]:
                return None
            if stored["format_version"] > FORMAT_VERSION:
                raise JobError(f"{folder} was written by a later knnscore. Upgrade to use it.")
            return cls.of(stored)
        except (ValueError, KeyError, TypeError):
            return None

    @property
    def paths(self) -> set[str]:
        return {file.path for file in self.files}


def fingerprint(job: Job, inputs: Inputs) -> str:
    """Equal for two runs only if their settings, input files and knnscore version are."""
    return _digest(job, inputs, _NOT_IN_FINGERPRINT)


def parts_key(job: Job, inputs: Inputs) -> str:
    """As `fingerprint`, but equal for runs that differ only in how their parts are judged."""
    return _digest(job, inputs, _NOT_IN_FINGERPRINT | _ONLY_JUDGING)


def _digest(job: Job, inputs: Inputs, ignored: set[str]) -> str:
    settings = job.model_dump(mode="json", exclude=ignored) | {"command": job.command}
    if isinstance(job, TuneJob):
        settings[BEST] = job._for_best
    identity = json.dumps([VERSION, settings, asdict(inputs)], sort_keys=True, default=str)
    return hashlib.sha256(identity.encode()).hexdigest()


def describe_run(
    fingerprint: str, files: list[OutputFile], details: dict[str, Any]
) -> dict[str, Any]:
    """The content of `manifest.json`. `details` are added at its top level."""
    libraries = {
        name: found.version
        for name in sorted(_LIBRARIES)
        for found in metadata.distributions(name=name)
    }
    return {
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint,
        "versions": {"knnscore": VERSION, "python": platform.python_version(), **libraries},
        **details,
        "files": [asdict(file) for file in sorted(files)],
    }


def to_bytes(content: Any, indent: int | None = 2) -> bytes:
    """JSON as it is stored: indented, and readable by strict parsers."""
    return (json.dumps(content, indent=indent, allow_nan=False) + "\n").encode()
