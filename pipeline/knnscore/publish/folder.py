"""One output folder: whose files are in it, and which run may write to it."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from knnscore import storage
from knnscore.errors import JobError, KnnscoreError, listed
from knnscore.publish.manifest import MANIFEST, PART_FOLDERS, SUMMARIES, Manifest
from knnscore.publish.stage import PROGRESS, Stage, all_present
from knnscore.storage import Entry

FAILURE = "failure"

_WORK = "_work"
# The driver holds the first for as long as it waits. Whoever changes the folder holds the second.
_RUN_LOCK, _CHANGE_LOCK = "run.lock", "change.lock"
_LAUNCH = "launch"
_STAGE = re.compile(r"run-[0-9a-f]{24}")
_OWN_WORK = re.compile(rf"{_STAGE.pattern}|{_RUN_LOCK}|{_CHANGE_LOCK}|{_LAUNCH}|{FAILURE}[.\w]+")
_PART = re.compile(
    rf"(?:{'|'.join(PART_FOLDERS)})/part-[0-9]{{6,}}-[0-9]{{6,}}\.(?:parquet|csv|npz)"
)


@dataclass(frozen=True)
class OutputFolder:
    """`claim` and `changing` give a folder that refuses all changes once their lock is lost."""

    path: str
    _locked: storage.Store | None = field(default=None, compare=False, repr=False)

    @property
    def store(self) -> storage.Store:
        return self._locked or storage.at(self.path)

    @property
    def work(self) -> str:
        return f"{self.path}/{_WORK}"

    def stage(self, parts_key: str) -> Stage:
        return Stage(f"{self.work}/run-{parts_key[:24]}")

    def write(self, path: str, content: bytes) -> None:
        with self.store.create(path, durable=True) as file:
            file.write(content)

    def manifest(self) -> Manifest | None:
        return Manifest.read(self.path)

    def holds(self, fingerprint: str) -> bool:
        """Whether that run is published here, with every one of its files."""
        manifest = self.manifest()
        if manifest is None or manifest.fingerprint != fingerprint:
            return False
        return all_present(self.path, manifest.files)

    def read_json(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.store.read(f"{self.path}/{name}") or b""))

    def parts(self) -> set[str]:
        """The part files that stand in the folder, whichever run they are from."""
        return set(filter(_PART.fullmatch, self._contents()))

    def sealed_runs(self) -> list[tuple[Stage, Manifest]]:
        """The staged runs that are complete, and were about to be published."""
        stages = (Stage(f"{self.work}/{name}") for name in self.work_names() if _STAGE.match(name))
        return [(stage, sealed) for stage in stages if (sealed := Manifest.read(stage.folder))]

    def has_work(self) -> bool:
        return any(entry.name == _WORK for entry in self.store.entries(self.path))

    def work_names(self) -> list[str]:
        return self._visible(self.work)

    def check_usable(self, fingerprint: str, *, overwrite: bool) -> None:
        """Refuses a folder that holds someone's own files, or another run that may not go."""
        if self.store.stamp(self.path):
            raise JobError(f"{self.path} is a file. --output needs a folder of the run's own.")
        manifest, contents = self.manifest(), set(self._contents())
        ours = {*filter(_PART.fullmatch, contents), *([MANIFEST] if manifest else [])}
        interrupted = manifest is None and bool(self.sealed_runs())
        if ours or interrupted:
            ours.update(manifest.paths if manifest else SUMMARIES)
        strangers = sorted(contents - ours)
        strangers += [f"{_WORK}/{one}" for one in self.work_names() if not _OWN_WORK.fullmatch(one)]
        if strangers:
            raise JobError(
                f"{self.path} holds files that knnscore did not write: {listed(strangers, 3)}.\n"
                "A run needs a folder of its own. Choose another --output, or move them."
            )
        same_job = manifest is not None and manifest.fingerprint == fingerprint
        if contents and not (overwrite or interrupted or same_job):
            held = "a complete run with other settings or other input files"
            raise JobError(
                f"{self.path} holds {held if manifest else 'a run whose manifest is gone'}.\n"
                "Add --overwrite to replace it, or choose another --output."
            )

    def _contents(self) -> Iterator[str]:
        for entry in self.store.entries(self.path):
            if entry.is_folder and entry.name in PART_FOLDERS:
                yield from (
                    f"{entry.name}/{one}" for one in self._visible(f"{self.path}/{entry.name}")
                )
            elif entry.name[0] != "." and not (
                entry.is_folder and entry.name in (_WORK, "lost+found")
            ):
                yield entry.name

    def _visible(self, folder: str) -> list[str]:
        return [entry.name for entry in self.store.entries(folder) if entry.name[0] != "."]

    @contextmanager
    def claim(self) -> Iterator["OutputFolder"]:
        """Keeps other drivers out. If nothing is written meanwhile, no trace is left."""
        with ExitStack() as stack:
            stack.callback(self.store.tidy, [self.work, *_absent_folders(self.path)])
            try:
                claimed = stack.enter_context(self._lock(_RUN_LOCK, wait=False))
            except storage.Busy:
                raise KnnscoreError(
                    f"Another knnscore run is writing to {self.path}.\n"
                    "Wait for it to end, or choose another --output."
                ) from None
            except OSError as error:
                raise JobError(f"--output {self.path} cannot be written: {error}") from None
            yield claimed

    @contextmanager
    def changing(self) -> Iterator["OutputFolder"]:
        """Waits until no other driver or job is adopting the folder or publishing to it."""
        with self._lock(_CHANGE_LOCK, wait=True) as held:
            yield held
        self.store.tidy([self.work])

    @contextmanager
    def _lock(self, name: str, *, wait: bool) -> Iterator["OutputFolder"]:
        try:
            with self.store.lock(f"{self.work}/{name}", wait=wait) as locked:
                yield OutputFolder(self.path, locked)
        except storage.LockLost:
            raise KnnscoreError(
                f"This run lost its lock on {self.path}, and a later run may have taken over.\n"
                "Run the same command again."
            ) from None

    def adopt(self, stage: Stage, launch: str) -> None:
        """Gives the folder to a launch. Any earlier one that still runs can no longer publish."""
        self.write(f"{self.work}/{_LAUNCH}", launch.encode())
        self.clear_work(keep=(_LAUNCH, posixpath.basename(stage.folder)))
        # The parts hold for this launch too, but an earlier one's verdict on them does not.
        for entry in self.store.entries(stage.folder):
            if entry.name in (PROGRESS, *SUMMARIES):
                self.store.remove(stage.path(entry.name))

    def launch(self) -> str | None:
        """The launch that the folder was last given to, until that one has published."""
        content = self.store.read(f"{self.work}/{_LAUNCH}")
        return content.decode() if content else None

    def clear_work(self, keep: Sequence[str] = ()) -> None:
        """Deletes what runs left unpublished, drafts included."""
        for entry in self.store.entries(self.work):
            ours = _OWN_WORK.match(entry.name.removeprefix("."))
            if ours and entry.name not in (_RUN_LOCK, _CHANGE_LOCK, *keep):
                self.store.remove(f"{self.work}/{entry.name}")


def is_output(path: str, entries: Sequence[Entry]) -> bool:
    """Whether a run, finished or not, has written to the folder that has these entries."""
    names, folder = {entry.name for entry in entries}, OutputFolder(path)
    if _WORK in names and any(map(_OWN_WORK.fullmatch, folder.work_names())):
        return True
    return MANIFEST in names and folder.manifest() is not None


def _absent_folders(path: str) -> Iterator[str]:
    while not storage.is_url(path) and not posixpath.exists(path):
        yield path
        path = posixpath.dirname(path)
