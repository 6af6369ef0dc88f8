"""What every worker is told about the run."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from knnscore.job import Job
from knnscore.publish.folder import OutputFolder
from knnscore.publish.stage import Stage
from knnscore.schema import Roles


@dataclass(frozen=True)
class Order:
    """`launch` differs for every launch, even of one job. `runner` is safe to publish."""

    job: Job
    roles: Roles
    carried: pa.Schema
    fingerprint: str
    launch: str
    started: str
    runner: dict[str, Any]

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder(self.job.output)

    @property
    def stage(self) -> Stage:
        return self.folder.stage(self.fingerprint)
