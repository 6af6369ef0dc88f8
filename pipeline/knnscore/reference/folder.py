"""The model folder: `model.json` beside the shards. docs/models.md describes the format."""

import hashlib
import json
import zlib
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from knnscore import storage
from knnscore.errors import DataError, JobError
from knnscore.job.loading import no_model
from knnscore.publish.commit import commit, finish_interrupted
from knnscore.publish.folder import OutputFolder
from knnscore.publish.manifest import (
    MANIFEST,
    METRICS,
    MODEL,
    SHARDS,
    OutputFile,
    describe_run,
    to_bytes,
)
from knnscore.reference.fitted import FittedModel
from knnscore.storage.workspace import Kept, Workspace

FORMAT_VERSION = 1


@cache
def _json() -> TypeAdapter[FittedModel]:
    return TypeAdapter(FittedModel)


def to_json(model: FittedModel) -> bytes:
    """All but the content of its files, with a checksum of the rest."""
    described = _json().dump_python(_located(model, ""), mode="json")
    return to_bytes(
        {"format_version": FORMAT_VERSION, "checksum": _checksum(described), **described},
        indent=None,
    )


def from_json(content: bytes, folder: str) -> FittedModel:
    try:
        described = json.loads(content)
        if (version := described.pop("format_version")) > FORMAT_VERSION:
            raise _too_new(folder, version)
        if described.pop("checksum") != _checksum(described):
            raise ValueError
        return _located(_json().validate_python(described), folder)
    except (ValueError, KeyError, TypeError, AttributeError, ValidationError):
        raise _damaged(folder, f"its {MODEL} is not as it was written") from None


def stage_model(model: FittedModel, folder: str) -> list[OutputFile]:
    """Puts a model's files in a folder, where they are not there already."""
    workspace = Workspace(folder)

    def staged(kept: Kept) -> Kept:
        return kept if kept.folder == folder else workspace.keep_again(kept.name, kept)

    model = replace(
        model,
        shards=tuple(map(staged, model.shards)),
        rejected=model.rejected and staged(model.rejected),
    )
    storage.write_bytes(f"{folder}/{MODEL}", content := to_json(model))
    files = [OutputFile(kept.name, kept.size) for kept in model.shards]
    if model.rejected:
        files.append(
            OutputFile(model.rejected.name, model.rejected.size, model.profile.rejects.count)
        )
    return [*files, OutputFile(MODEL, len(content))]


def save_model(model: FittedModel, path: str, metrics: dict[str, Any], *, overwrite: bool) -> None:
    """Publishes a model as `knnscore fit` does."""
    folder, fingerprint = OutputFolder(path), identity(model)
    if folder.holds(fingerprint):
        return
    folder.check_usable(fingerprint, overwrite=overwrite)
    with folder.claim() as claimed, claimed.changing() as held:
        finish_interrupted(held)
        held.check_usable(fingerprint, overwrite=overwrite)
        held.clear_work()
        files = stage_model(model, (stage := held.stage(fingerprint)).folder)
        held.write(stage.path(METRICS), to_bytes(metrics))
        manifest = describe_run(
            fingerprint, [*files, stage.describe(METRICS)], {"job": model.settings}
        )
        commit(held, stage, manifest)
        held.clear_work()


def to_files(model: FittedModel) -> dict[str, bytes]:
    """The content of a model's files, by name, with no folder to hold them."""
    shards = tuple(shard.in_hand() for shard in model.shards)
    model = replace(model, shards=shards, rejected=model.rejected and model.rejected.in_hand())
    files = {kept.name: kept.held for kept in filter(None, [*shards, model.rejected])}
    return files | {MODEL: to_json(model)}


def from_files(files: dict[str, bytes]) -> FittedModel:
    model = from_json(files[MODEL], "the pickle")
    shards = tuple(replace(shard, held=files[shard.name]) for shard in model.shards)
    rejected = model.rejected and replace(model.rejected, held=files[model.rejected.name])
    return replace(model, shards=shards, rejected=rejected)


def load_model(folder: str) -> FittedModel:
    """Reads the description, and sees that every file is there. Shards are checked when opened.

    Raises:
        JobError: There is no model in the folder, or one of a later format.
        DataError: The model is damaged or incomplete.
    """
    content, manifest = (storage.read_bytes(f"{folder}/{name}") for name in (MODEL, MANIFEST))
    if content is None:
        raise _damaged(folder, f"it has no {MODEL}") if is_model(folder) else no_model(folder)
    model = from_json(content, folder)
    if manifest is None:
        raise _damaged(folder, f"it has no {MANIFEST}, which is written last")
    _check_manifest(manifest, folder)
    for kept in filter(None, [*model.shards, model.rejected]):
        if not kept.is_whole():
            raise _damaged(folder, f"{kept.name} is missing or cut short")
    return model


def is_model(folder: str) -> bool:
    """Whether a folder holds a model, whole or not."""
    names = {entry.name for entry in storage.at(folder).entries(folder)}
    return MODEL in names or {SHARDS, MANIFEST} <= names


def identity(model: FittedModel) -> str:
    """Equal for two models only if they hold the same, wherever and whenever they were saved."""
    described = _json().dump_python(model, mode="json", exclude={"shards", "rejected"})
    shards = [shard.content_checksum() for shard in model.shards]
    return hashlib.sha256(json.dumps([described, shards], sort_keys=True).encode()).hexdigest()


def _check_manifest(content: bytes, folder: str) -> None:
    try:
        version = json.loads(content)["format_version"]
        if version > FORMAT_VERSION:
            raise _too_new(folder, version)
    except (ValueError, KeyError, TypeError):
        raise _damaged(folder, f"its {MANIFEST} cannot be read") from None


def _located(model: FittedModel, folder: str) -> FittedModel:
    return replace(
        model,
        shards=tuple(replace(shard, folder=folder) for shard in model.shards),
        rejected=model.rejected and replace(model.rejected, folder=folder),
    )


def _checksum(described: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(described, sort_keys=True).encode())


def _too_new(folder: str, version: int) -> JobError:
    return JobError(
        f"The model in {folder} has format version {version}, and this knnscore reads up to "
        f"{FORMAT_VERSION}.\nIt was written by a later knnscore. Upgrade to use it."
    )


def _damaged(folder: str, how: str) -> DataError:
    return DataError(
        f"The model in {folder} is damaged or incomplete: {how}.\nCopy it again, or fit it again."
    )
