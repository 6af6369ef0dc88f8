"""What every worker is told about the run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from knnscore import storage
from knnscore.errors import JobError, KnnscoreError
from knnscore.job import Job
from knnscore.publish.failure import explaining_system_errors, recording_failure
from knnscore.publish.folder import OutputFolder
from knnscore.publish.stage import Stage


@dataclass(frozen=True)
class RunContext:
    """`launch` differs for every launch, even of one job.

    `runner` is safe to publish. `store_options` may hold credentials. `driver` is its process id.
    """

    job: Job
    fingerprint: str
    parts_key: str
    launch: str
    started: str
    runner: dict[str, Any]
    store_options: dict[str, Any] = field(repr=False)
    driver: int = field(default_factory=os.getpid)

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder(self.job.output)

    @property
    def stage(self) -> Stage:
        return self.folder.stage(self.parts_key)

    @contextmanager
    def recording_failures(self) -> Iterator[None]:
        """Surrounds a worker's step: it starts only if it may, and leaves a reason if it fails."""
        with explaining_system_errors():
            self.check_current()
        with recording_failure(self.folder, launch=self.launch):
            yield

    def check_current(self) -> None:
        """Fails unless the output folder is in this process's sight, and still this launch's."""
        storage.use_options(self.store_options)
        launch = self.folder.launch()
        if launch == self.launch:
            return
        if launch or storage.is_url(self.job.output) or self.folder.manifest():
            raise KnnscoreError(f"A later run has taken over {self.job.output}.")
        raise JobError(
            f"A worker cannot see the local folder {self.job.output}. "
            "On a cluster, use gs:// or s3:// paths, or a mount that every worker has."
        )
