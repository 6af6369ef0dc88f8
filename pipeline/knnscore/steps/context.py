"""What every worker is told about the run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from knnscore import storage
from knnscore.errors import JobError, KnnscoreError
from knnscore.job import Job
from knnscore.process import configure_process
from knnscore.publish.failure import recorded_failure, recording_failure
from knnscore.publish.folder import OutputFolder
from knnscore.publish.stage import Stage
from knnscore.storage.options import StoreOptions, using


@dataclass(frozen=True)
class StepContext:
    """What a step needs in any pipeline, a user's too. `store_options` may hold credentials."""

    store_options: StoreOptions = field(repr=False)

    def set_up_worker(self) -> None:
        """A user's workers are left as they are."""

    def check_current(self) -> None:
        """Fails if the step may not start."""

    @contextmanager
    def working(self) -> Iterator[None]:
        """Surrounds all that a worker does."""
        with using(self.store_options):
            yield


@dataclass(frozen=True)
class RunContext(StepContext):
    """Of knnscore's own job. `launch` differs for every launch, even of one job.

    `runner` is safe to publish. `driver` is the driver's process id.
    """

    job: Job
    fingerprint: str
    parts_key: str
    launch: str
    started: str
    runner: dict[str, Any]
    driver: int = field(default_factory=os.getpid)

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder(self.job.output)

    @property
    def stage(self) -> Stage:
        return self.folder.stage(self.parts_key)

    def set_up_worker(self) -> None:
        if os.getpid() != self.driver:
            configure_process()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Leaves the reason for an expected failure in the output folder, for the driver."""
        with super().working(), recording_failure(self.folder, launch=self.launch):
            yield

    def check_current(self) -> None:
        """Fails unless the output folder is in this process's sight, and still this launch's."""
        if reason := self._folder_lost():
            raise reason

    def expected_failure(self, runners_words: str = "") -> KnnscoreError | None:
        """Tells the driver why its job did not publish, if a worker met an expected failure.

        A worker that has lost the folder, or cannot see it, cannot leave its reason there.
        """
        if self.folder.holds(self.fingerprint):
            return None
        if str(out_of_sight := self._out_of_sight()) in runners_words:
            return out_of_sight
        return self._folder_lost() or recorded_failure(self.folder)

    def _folder_lost(self) -> KnnscoreError | None:
        launch = self.folder.launch()
        if launch == self.launch:
            return None
        if launch or storage.is_url(self.job.output) or self.folder.manifest():
            return KnnscoreError(f"A later run has taken over {self.job.output}.")
        return self._out_of_sight()

    def _out_of_sight(self) -> JobError:
        return JobError(
            f"A worker cannot see the local folder {self.job.output}. "
            "On a cluster, use gs:// or s3:// paths, or a mount that every worker has."
        )
