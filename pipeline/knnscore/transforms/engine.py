"""Where a job runs: what Beam's options ask for, and what that means for the job.

Beam takes a second to load, so it is loaded only to check options that were given, or to launch.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from knnscore import storage
from knnscore.errors import JobError
from knnscore.job import Job
from knnscore.storage.options import StoreOptions, store_options

# Any other option may hold a credential, so the manifest gets its name alone.
_SAFE_TO_PUBLISH = {
    *("runner", "project", "region", "job_name", "environment_type", "flink_version"),
    *("parallelism", "num_workers", "max_num_workers", "machine_type", "sdk_container_image"),
    *("direct_num_workers", "direct_running_mode"),
}


def _parsed(keys: Mapping[str, Any], flags: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    if not (keys or flags):
        return [], {}
    from knnscore.transforms.beam_options import parse_options

    return parse_options(keys, flags)


def store_options_in(keys: Mapping[str, Any], flags: Sequence[str]) -> StoreOptions:
    """For what is read before there is a whole job: its file, and its model."""
    own_keys = dict(store_options(keys))
    if not (own_keys or any(flag.startswith("--s3_") for flag in flags)):
        return ()
    return store_options(_parsed(own_keys, flags)[1])


class Engine:
    """Beam's options, from a job file's `keys` and from `flags`, which win. Checked at once."""

    def __init__(self, job: Job, keys: Mapping[str, Any], flags: Sequence[str]) -> None:
        self.arguments, self.given = _parsed(keys, flags)
        self.name: str = self.given.get("runner") or "DirectRunner"
        self.kind = self.name.rpartition(".")[2].lower().removesuffix("runner")
        self.is_local = self.kind == "direct"
        self.is_dataflow = self.kind == "dataflow"
        in_memory = self.is_local and "direct_running_mode" not in self.given
        self.uses_grpc = not (in_memory or self.is_dataflow)
        self.is_dry_run = self.is_dataflow and bool(self.given.get("dry_run"))
        self.is_template = self.is_dataflow and "template_location" in self.given
        self.waits = job.wait and not (self.is_dry_run or self.is_template)
        self.paths = [path for path in chain(*job.input_paths.values(), [job.output]) if path]
        self.store_options = store_options(self.given)
        self._check(job)

    def _check(self, job: Job) -> None:
        if not job.wait and not self.is_dataflow:
            raise JobError("--no-wait needs --runner DataflowRunner: other jobs need their driver.")
        if self.is_dataflow and (
            local := [path for path in self.paths if not storage.is_url(path)]
        ):
            raise JobError(
                f"{local[0]} is a local path, which Dataflow's workers cannot see.\n"
                "Use gs:// or s3:// paths for --reference, --queries and --output."
            )
        if not self.is_local:
            from knnscore.transforms.beam_options import named_runner

            named_runner(self.name)

    def describe(self) -> dict[str, Any]:
        """The options that were given, with no value that could be a credential."""
        shown = {
            key: value if key in _SAFE_TO_PUBLISH else "(withheld)"
            for key, value in self.given.items()
        }
        return shown | {"runner": self.name}
