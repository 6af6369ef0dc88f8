"""The report's tables. Each shows the rows that matter most, and says when there are more."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from knnscore.encoding.encoder import Encoder
from knnscore.errors import figure, listed
from knnscore.job import Job, TuneJob
from knnscore.metrics.misses import Misses
from knnscore.metrics.objectives import OBJECTIVES

_ROWS_SHOWN = 12
_SMALLEST_TELLING_SLICE = 20


@dataclass(frozen=True)
class Table:
    """The columns from `first_figure` on are right-aligned. Rows in `marked` stand out."""

    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    first_figure: int = 1
    marked: frozenset[int] = field(default_factory=frozenset)


def _share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def _value(value: float | str | None) -> str:
    return value if isinstance(value, str) else "" if value is None else figure(value)


def _rest(count: int, noun: str) -> str:
    return f" All {count:,} {noun} are in metrics.json." if count > _ROWS_SHOWN else ""


def class_table(metrics: Mapping[str, Any]) -> Iterator[Table]:
    if classes := metrics.get("classes"):
        weakest = sorted(classes.items(), key=lambda item: item[1]["f1"])[:_ROWS_SHOWN]
        rows = [
            (
                name,
                f"{one['support']:,}",
                _share(one["precision"]),
                _share(one["recall"]),
                f"{one['f1']:.3f}",
            )
            for name, one in weakest
        ]
        yield Table(
            "Classes",
            f"Weakest first.{_rest(len(classes), 'classes')}",
            ("Class", "Rows", "Precision", "Recall", "F1"),
            rows,
        )


def slice_tables(metrics: Mapping[str, Any]) -> Iterator[Table]:
    keys = (
        {"RMSE": "rmse", "MAE": "mae", "Bias": "bias"}
        if metrics["task"] == "regression"
        else {"Accuracy": "accuracy"}
    )
    keys = keys if metrics["rows"]["labelled"] else {}

    def weakness(item: tuple[str, Mapping[str, Any]]) -> tuple[bool, float]:
        one = item[1]
        return one["labelled"] < _SMALLEST_TELLING_SLICE, one.get("accuracy") or -(
            one.get("rmse") or 0
        )

    order = (
        f"Weakest first, those under {_SMALLEST_TELLING_SLICE} labelled rows last."
        if keys
        else "Largest first."
    )
    for column, slices in metrics["slices"].items():
        rows = [
            (
                value,
                f"{one['scored']:,}",
                *((_share if key == "accuracy" else _value)(one[key]) for key in keys.values()),
            )
            for value, one in sorted(slices.items(), key=weakness)[:_ROWS_SHOWN]
        ]
        yield Table(
            f"By {column}", order + _rest(len(slices), "values"), (column, "Rows", *keys), rows
        )


def drift_table(metrics: Mapping[str, Any]) -> Iterator[Table]:
    features = metrics["drift"]["features"]
    measured = [item for item in features.items() if item[1]["psi"] is not None]
    worst = sorted(measured, key=lambda item: (not item[1]["shifted"], -item[1]["psi"]))[
        :_ROWS_SHOWN
    ]
    if worst:
        rows = [
            (
                name,
                f"{one['psi']:.3f}",
                _share(one.get("out_of_range", one.get("unseen"))),
                _share(one["missing"]),
            )
            for name, one in worst
        ]
        caption = "The population stability index is 0 for no change; above 0.25 is a clear shift."
        marked = frozenset(place for place, (_, one) in enumerate(worst) if one["shifted"])
        yield Table(
            "Features, most changed first",
            caption + _rest(len(features), "features"),
            ("Feature", "Index", "Out of range or unseen", "Filled in"),
            rows,
            marked=marked,
        )


def reject_tables(metrics: Mapping[str, Any]) -> Iterator[Table]:
    for title, part, folder in (
        ("Queries", metrics, "rejected"),
        ("Reference rows", metrics["reference"], "rejected_reference"),
    ):
        if reasons := part.get("rejected_by_reason"):
            rows = [(reason, f"{count:,}") for reason, count in list(reasons.items())[:_ROWS_SHOWN]]
            yield Table(
                title,
                f"Each is listed in {folder}/.{_rest(len(reasons), 'reasons')}",
                ("Reason", "Rows"),
                rows,
            )


def miss_rows(misses: Misses) -> list[dict[str, Any]]:
    return [
        {
            "query": miss.query,
            "actual": _value(miss.actual),
            "predicted": _value(miss.predicted),
            "neighbors": [
                (name, _value(target), figure(distance))
                for name, distance, target in miss.neighbors
            ],
        }
        for miss in misses.worst
    ]


def ranking_table(ranking: Sequence[Mapping[str, Any]], key: str) -> Table:
    objective = OBJECTIVES[key]
    rows = [
        (
            one["metric"],
            one["scale"],
            one["weights"],
            str(one["k"]),
            objective.shown(one[key]),
            f"{one['answered']:,}",
        )
        for one in ranking[:_ROWS_SHOWN]
    ]
    columns = ("Metric", "Scaling", "Weights", "k", objective.label, "Rows answered")
    return Table(
        "Ranking", f"Best first.{_rest(len(ranking), 'settings')}", columns, rows, first_figure=3
    )


def settings_rows(job: Job, encoder: Encoder) -> list[tuple[str, str]]:
    """The settings that make the predictions, and any other that is not at its default."""
    passing = {"date", "overwrite", "wait", "log_format", "output"}
    values: dict[str, Any] = {"target": job.target, "task": encoder.task}
    if not isinstance(job, TuneJob):
        values |= {
            "k": job.k,
            "metric": job.metric,
            "weights": job.weights,
            "scale": job.scaling(vector=all(one.kind == "vector" for one in encoder.features)),
        }
    values |= job.model_dump(mode="json", exclude_defaults=True, exclude=passing)
    values["features"] = listed(encoder.roles.features, 30)
    return [
        (key, ", ".join(map(str, value)) if isinstance(value, list) else str(value))
        for key, value in values.items()
    ]
