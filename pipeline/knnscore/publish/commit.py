"""The steps that make a staged run the folder's run. `folder` comes from `changing()`.

A run is *sealed* once its manifest is written in its stage. Only then is the earlier run
touched. Each later step can be repeated, so whichever run comes next can finish them.
"""

from typing import Any

from knnscore import storage
from knnscore.errors import KnnscoreError
from knnscore.publish.folder import OutputFolder
from knnscore.publish.manifest import MANIFEST, PART_FOLDERS, SUMMARIES, Manifest, to_bytes
from knnscore.publish.stage import Stage, all_present, sizes


def commit(folder: OutputFolder, stage: Stage, manifest: dict[str, Any]) -> None:
    """Seals a complete stage and publishes it."""
    content = to_bytes(manifest)
    _settle(stage.folder)
    folder.write(stage.path(MANIFEST), content)
    folder.store.settle(stage.folder)
    if not _publish(folder, stage, Manifest.of(manifest)):
        raise KnnscoreError(f"Files went missing from {folder.path} while the run was published.")


def finish_interrupted(folder: OutputFolder) -> None:
    """Publishes a run that died between sealing itself and putting its manifest in place."""
    for stage, sealed in folder.sealed_runs():
        # While a manifest stands, either nothing of the sealed run has moved, or all of it has.
        if folder.manifest() is None and not _publish(folder, stage, sealed):
            _remove(folder, sealed.paths)
        folder.store.remove(stage.path(MANIFEST))


def _publish(folder: OutputFolder, stage: Stage, sealed: Manifest) -> bool:
    """The old manifest goes first and the new one comes last. False if a file has been lost."""
    store = folder.store
    store.remove(f"{folder.path}/{MANIFEST}")
    store.settle(folder.path)
    _remove(folder, {*folder.parts(), *SUMMARIES} - sealed.paths)
    waiting = sorted(sizes(stage.folder, sealed.paths))
    store.for_each(lambda path: store.move(stage.path(path), f"{folder.path}/{path}"), waiting)
    store.tidy(f"{folder.path}/{name}" for name in PART_FOLDERS)
    if not all_present(folder.path, sealed.files):
        return False
    _settle(folder.path)
    store.move(stage.path(MANIFEST), f"{folder.path}/{MANIFEST}")
    store.settle(folder.path)
    return True


def _remove(folder: OutputFolder, paths: set[str]) -> None:
    folder.store.for_each(folder.store.remove, [f"{folder.path}/{path}" for path in sorted(paths)])


def _settle(run: str) -> None:
    for folder in (*(f"{run}/{name}" for name in PART_FOLDERS), run):
        storage.at(run).settle(folder)
