"""One output folder: its lock, whose files are in it, and the steps that publish a run.

A run is *sealed* once its manifest is written in its stage. Only then is the earlier run
touched. Each later step can be repeated, so whichever run comes next finishes the job.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from knnscore import storage
from knnscore.errors import JobError, KnnscoreError, listed
from knnscore.publish.manifest import MANIFEST, METRICS, PART_FOLDERS, Manifest, to_bytes
from knnscore.publish.stage import Stage, all_present

_WORK = "_work"
_LOCK = "knnscore.lock"
_STAGE_PREFIX = "run-"
_PART = re.compile(rf"(?:{'|'.join(PART_FOLDERS)})/part-[0-9]{{6,}}-[0-9]{{6,}}\.(?:parquet|csv)")


@dataclass(frozen=True)
class OutputFolder:
    """Changes are safe only while some process of the run holds `claim`."""

    path: str

    @property
    def work(self) -> str:
        return f"{self.path}/{_WORK}"

    def stage(self, fingerprint: str) -> Stage:
        return Stage(f"{self.work}/{_STAGE_PREFIX}{fingerprint[:24]}")

    def is_knnscores(self) -> bool:
        """Whether a run, finished or not, has been here."""
        return storage.exists(f"{self.work}/{_LOCK}") or self.manifest() is not None

    def has_work(self) -> bool:
        return storage.exists(self.work)

    def manifest(self) -> Manifest | None:
        return _read_manifest(f"{self.path}/{MANIFEST}")

    def holds(self, fingerprint: str) -> bool:
        """Whether that run is published here, with every one of its files."""
        manifest = self.manifest()
        if manifest is None or manifest.fingerprint != fingerprint:
            return False
        return all_present(self.path, manifest.files)

    def metrics(self) -> dict[str, Any]:
        return dict(json.loads(storage.read_bytes(f"{self.path}/{METRICS}") or b""))

    def check_usable(self, fingerprint: str, *, overwrite: bool) -> None:
        """Refuses a folder that holds someone's own files, or another run that may not go."""
        self._check_work_is_ours()
        manifest, contents = self.manifest(), set(self._contents())
        ours = {_WORK, *self._parts(), *([MANIFEST] if manifest else [])}
        interrupted = manifest is None and bool(self._sealed_runs())
        if len(ours) > 1 or interrupted:
            ours.add(METRICS)
        self._refuse_strangers(sorted(contents - ours))
        if overwrite or interrupted or (manifest and manifest.fingerprint == fingerprint):
            return
        if contents - {_WORK}:
            held = "a complete run with other settings or other input files"
            raise JobError(
                f"{self.path} holds {held if manifest else 'a run whose manifest is gone'}.\n"
                "Add --overwrite to replace it, or choose another --output."
            )

    def _parts(self) -> set[str]:
        return {name for name in self._contents() if _PART.fullmatch(name)}

    def _contents(self) -> Iterator[str]:
        for name in storage.names_in(self.path):
            if name in PART_FOLDERS and storage.is_folder(f"{self.path}/{name}"):
                inside = storage.names_in(f"{self.path}/{name}")
                yield from (f"{name}/{part}" for part in inside if not part.startswith("."))
            elif not name.startswith(".") and name != "lost+found":
                yield name

    def _check_work_is_ours(self) -> None:
        for path in (self.path, self.work):
            if storage.exists(path) and not storage.is_folder(path):
                raise JobError(f"{path} is a file. --output needs a folder of the run's own.")
        inside = storage.names_in(self.work)
        if _LOCK not in inside:
            self._refuse_strangers([f"{_WORK}/{name}" for name in inside])

    def _refuse_strangers(self, names: list[str]) -> None:
        if names:
            raise JobError(
                f"{self.path} holds files that knnscore did not write: {listed(names, 3)}.\n"
                "A run needs a folder of its own. Choose another --output, or move them."
            )

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Keeps other runs out. If nothing is written meanwhile, no trace is left."""
        self._check_work_is_ours()
        created = [self.work]
        while not storage.exists(parent := posixpath.dirname(created[-1])):
            created.append(parent)
        with ExitStack() as stack:
            try:
                stack.enter_context(storage.lock(f"{self.work}/{_LOCK}"))
            except BlockingIOError:
                raise KnnscoreError(
                    f"Another knnscore run is writing to {self.path}.\n"
                    "Wait for it to end, or choose another --output."
                ) from None
            except OSError as error:
                raise JobError(
                    f"--output {self.path} cannot be written: {error.strerror}."
                ) from None
            try:
                yield
            finally:
                if storage.names_in(self.work) == [_LOCK]:
                    storage.remove(f"{self.work}/{_LOCK}")
                    for folder in created:
                        storage.remove_if_empty(folder)

    def clear_work(self, keep: Stage | None = None) -> None:
        """Deletes what earlier runs left unpublished, apart from one stage."""
        for name in storage.names_in(self.work):
            if name != _LOCK and not (keep and keep.folder == f"{self.work}/{name}"):
                storage.remove(f"{self.work}/{name}")

    def seal(self, stage: Stage, manifest: dict[str, Any]) -> None:
        """Declares a staged run complete. From here on, it will be published."""
        _settle(stage.folder)
        storage.write_bytes(stage.path(MANIFEST), to_bytes(manifest))
        storage.settle(stage.folder)

    def publish(self, stage: Stage) -> None:
        """Replaces what is in the folder with a sealed run. The manifest goes first, comes last."""
        sealed = _read_manifest(stage.path(MANIFEST))
        assert sealed is not None
        storage.remove(f"{self.path}/{MANIFEST}")
        storage.settle(self.path)
        for path in sorted(self._parts() - sealed.paths):
            storage.remove(f"{self.path}/{path}")
        for path in sorted(sealed.paths):
            if storage.exists(stage.path(path)):
                storage.move(stage.path(path), f"{self.path}/{path}")
        for name in PART_FOLDERS:
            storage.remove_if_empty(f"{self.path}/{name}")
        if not all_present(self.path, sealed.files):
            raise _LostFiles(f"Files went missing from {self.path} while the run was published.")
        _settle(self.path)
        storage.move(stage.path(MANIFEST), f"{self.path}/{MANIFEST}")
        storage.settle(self.path)

    def finish_interrupted(self) -> None:
        """Publishes a run that died between sealing itself and putting its manifest in place."""
        for stage, sealed in self._sealed_runs():
            if self.manifest():
                # The earlier run still stands, so nothing of this one has been moved.
                storage.remove(stage.path(MANIFEST))
                continue
            try:
                self.publish(stage)
            except _LostFiles:
                for path in sealed.paths:
                    storage.remove(f"{self.path}/{path}")
                storage.remove(stage.path(MANIFEST))

    def _sealed_runs(self) -> list[tuple[Stage, Manifest]]:
        names = (name for name in storage.names_in(self.work) if name.startswith(_STAGE_PREFIX))
        stages = (Stage(f"{self.work}/{name}") for name in names)
        return [(one, sealed) for one in stages if (sealed := _read_manifest(one.path(MANIFEST)))]


class _LostFiles(KnnscoreError):
    """A sealed run can no longer be published whole."""


def _read_manifest(path: str) -> Manifest | None:
    return Manifest.parse(storage.read_bytes(path) if storage.stamp(path) else None, path)


def _settle(run: str) -> None:
    for folder in (*(f"{run}/{name}" for name in PART_FOLDERS), run):
        if storage.is_folder(folder):
            storage.settle(folder)
