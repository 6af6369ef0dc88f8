"""Opens what knnscore 0.1.0 pickled. This is the only code that knows how 0.1.0 held a model.

Its classes are read as plain stand-ins, from whose fields today's objects are then built.
"""

import os
import pickle
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from knnscore import schema
from knnscore.encoding.columns import Column
from knnscore.encoding.encoder import Encoder
from knnscore.encoding.scaling import Scaling
from knnscore.job import Settings
from knnscore.metrics.drift import DriftBaseline
from knnscore.metrics.rejects import Example, Rejects
from knnscore.model import Model, OpenModel, Result
from knnscore.reference.fitted import FittedModel, rejected_schema
from knnscore.reference.indexing import keep_tables, with_targets
from knnscore.reference.profile import Profile, ReferenceFile
from knnscore.reference.rows import ReferenceRows
from knnscore.reference.shard import build_shard
from knnscore.storage.workspace import Workspace
from knnscore.validation.calibration import calibrated
from knnscore.values.hashing import row_hashes
from knnscore.values.types import conform, decoded
from knnscore.values.vocabulary import Vocabulary
from knnscore_kernels import Index

_OLD_MODULES = tuple(
    f"knnscore.{name}" for name in ("model.", "features.", "values.", "metrics.", "job.", "schema")
)
_SOURCE = "The reference"
_DRIFT_SAMPLE_ROWS = 20_000


class _Old:
    """An object of 0.1.0, with its fields and none of its behaviour."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state.get("__dict__", state))


class _Reader(pickle.Unpickler):
    """Notes each old object by the name of its class."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.found: dict[str, list[Any]] = {}

    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith((*_OLD_MODULES, "knnscore_kernels.")):
            return super().find_class(module, name)
        if name == "Result":
            return Result
        instances = self.found.setdefault(name, [])

        def new(kind: type) -> Any:
            instances.append(object.__new__(kind))
            return instances[-1]

        # A pickle of today's Index calls `restore`.
        return type(name, (_Old,), {"__new__": new, "restore": Index.restore})


def upgrade_pickle(path: str | os.PathLike[str]) -> Any:
    """Opens a pickle that knnscore 0.1.0 wrote. Pickle the result again, or `save` a model.

    Like any pickle, it can run code, so open only one that you trust.

    Args:
        path: A pickled `Model`, estimator or `Index`, or any object that holds some.

    Returns:
        That object, with the settings that it had, and so with the answers that it gave.
    """
    with open(path, "rb") as file:
        loaded = (reader := _Reader(file)).load()
    scorers, models = (reader.found.get(name, []) for name in ("Scorer", "Model"))
    inner = {id(scorer._finder._index) for scorer in scorers} | {id(one._scorer) for one in models}
    changes: list[tuple[Any, Any]] = [(old, _model(old)) for old in models]
    changes += [(old, _open_model(old, None)) for old in scorers if id(old) not in inner]
    changes += [(old, _index(old)) for old in reader.found.get("Index", []) if id(old) not in inner]
    # In place, since anything in the pickle may refer to them.
    for old, new in changes:
        old.__dict__ = vars(new)
        old.__class__ = type(new)
    return loaded


def _index_rows(old: Any) -> tuple[np.ndarray, np.ndarray]:
    """An index's rows with their categories as codes, and each one's place among the distinct."""
    distinct = old._ranking.distinct
    points = np.arange(len(distinct.values))
    if distinct.counts is not None:
        by_start = np.argsort(distinct._starts)
        points = np.empty(len(distinct._rows), np.int64)
        points[distinct._rows] = np.repeat(by_start, distinct.counts[by_start])
    rows = distinct.values[points]
    for column in old._categories._columns if old._categories else ():
        rows[:, column] = np.rint(rows[:, column] / (2 * old._categories.caps[column] or 1))
    return rows, points


def _index(old: Any) -> Index:
    (rows, points), metric, codes = _index_rows(old), old._metric, old._categories
    return Index(
        rows,
        "cosine" if metric.directions else "l1" if metric.norm.power == 1 else "l2",
        old._threads,
        categories=codes and {column: codes.caps[column] for column in codes._columns},
        ranks=old._ranks and old._ranks.of_rows[points],
        groups=old._ranks and old._ranks.groups[points],
    )


def _model(old: Any) -> Model:
    rejected = old.rejected
    if not isinstance(rejected, pa.Table):
        rejected = pa.Table.from_pandas(rejected, preserve_index=False)
    opened = _open_model(old._scorer, rejected)
    settings = Settings.parse(opened.fitted.settings)
    fitted = calibrated(opened.fitted, settings, opened.reference)
    if settings.interval:
        calibration = replace(
            fitted.profile.calibration, half_width=old._scorer._predictor.half_width
        )
        fitted = replace(fitted, profile=replace(fitted.profile, calibration=calibration))
    model = Model(OpenModel(fitted, opened.reference), settings)
    model.rejected = old.rejected
    return model


def _open_model(old: Any, rejected: pa.Table | None) -> OpenModel:
    fit, table = old.fit, old._table
    has_ids = rejected is not None and fit.survey.roles.id in rejected.column_names
    encoder = _encoder(fit, old.settings, decoded(table["id"].type) if has_ids else None)
    points = _index_rows(old._finder._index)[0]

    def column(name: str) -> Any:
        return table[name].to_numpy() if name in table.column_names else None

    match = [column(f"rule:match:{one.name}") for one in encoder.match]
    rows = ReferenceRows(
        points,
        column("target").astype(np.float64 if encoder.classes is None else np.int32),
        row_hashes(column("position").astype(np.float64)[:, None]),
        np.zeros(len(points), np.int32),
        column("position") + 1,
        np.array(match, np.int64).reshape(len(match), len(points)).T,
        column("rule:time"),
        column("weight"),
        conform(table["id"], encoder.id_type) if has_ids else None,
        is_scaled=True,
    )
    examples = {reason: Example(**vars(one)) for reason, one in fit.rejects.examples.items()}
    profile = Profile(
        (ReferenceFile(_SOURCE, read=fit.read),),
        fit.rows,
        Rejects(fit.rejects.counts, examples),
        _drift(fit.yardsticks, encoder, points),
    )
    workspace, kept_rejected = Workspace(), None
    shard = workspace.keep_arrays(
        "shards/part-000000-000000.npz", build_shard(rows, encoder, [_SOURCE])
    )
    if rejected is not None and rejected.num_rows:
        kept_rejected = keep_tables(workspace, [rejected], rejected_schema(encoder))
    # Its ties and its --exclude-self are spelled out, since those defaults have changed.
    settings = Settings.parse(vars(old.settings)).model_dump(mode="json", exclude_defaults=True)
    return OpenModel(
        *with_targets(FittedModel(settings, encoder, profile, (shard,), kept_rejected))
    )


def _encoder(fit: Any, settings: Any, id_type: pa.DataType | None) -> Encoder:
    def vocabulary(old: Any) -> Vocabulary | None:
        # 0.1.0 let any value stand for one that it equals as a number.
        return None if old is None else Vocabulary(old.names, tuple(range(len(old.names))))

    def column(old: Any) -> Column:
        return Column(old.name, old.kind, old.width, (), vocabulary(old.vocabulary), old.date_order)

    survey, roles = fit.survey, schema.Roles(**vars(fit.survey.roles))
    kind: Any = "category" if fit.classes else "number"
    return Encoder(
        roles,
        tuple(map(column, survey.features)),
        Column(roles.target, kind, vocabulary=vocabulary(fit.classes)),
        tuple(map(column, survey.match)),
        survey.before and column(survey.before),
        Column(roles.row_weight) if roles.row_weight else None,
        fit.classes.labels.type if fit.classes else pa.float64(),
        id_type,
        settings.metric,
        settings.missing == "impute",
        Scaling(**vars(fit.scaling)),
    )


def _drift(yardsticks: Any, encoder: Encoder, scaled: np.ndarray) -> tuple[DriftBaseline, ...]:
    offset, spread, weight = encoder.scaling.terms()
    sample = (
        scaled[:: len(scaled) // _DRIFT_SAMPLE_ROWS + 1] / np.where(weight, weight, 1) * spread
        + offset
    )
    baselines = []
    for old, feature, values in zip(
        yardsticks, encoder.features, encoder.by_feature(sample), strict=True
    ):
        if feature.kind == "vector":
            is_cosine = encoder.metric == "cosine"
            baseline = DriftBaseline.of_vector(old.name, values, directions_only=is_cosine)
        elif feature.kind == "category":
            slots = old.slots[1:]
            commonest = np.argsort(slots, kind="stable")[: np.count_nonzero(slots < 9)]
            baseline = DriftBaseline(old.name, old.expected, commonest=commonest)
        else:
            is_date = feature.kind == "time"
            edges = np.append(old.edges[:-1], np.finfo(float).max if is_date else old.edges[-1])
            baseline = DriftBaseline(old.name, old.expected, edges, is_date=is_date)
        baselines.append(baseline)
    return tuple(baselines)
