"""The report's charts, as Plotly figures in plain dicts. The page's script styles them."""

import html
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knnscore.encoding.encoder import Encoder
from knnscore.metrics.drift import DISTANCES
from knnscore.metrics.objectives import OBJECTIVES
from knnscore.metrics.regression import RESIDUALS, Shapes
from knnscore.metrics.statistic import Counts
from knnscore.metrics.totals import Totals
from knnscore.reference.profile import TargetProfile

_OURS, _THEIRS = "#2563eb", "#f59e0b"
_SHADES = [[0, "#ffffff"], [0.001, "#eff6ff"], [0.4, "#7dacf8"], [1, "#1e3a8a"]]
_CLASSES_SHOWN = 30
_BARS = 40
_LABEL_LENGTH = 22


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: dict[str, Any]
    tall: bool = False


def _figure(
    traces: Sequence[dict[str, Any]],
    x: str,
    y: str,
    x_axis: Mapping[str, Any] = {},
    y_axis: Mapping[str, Any] = {},
    **layout: Any,
) -> dict[str, Any]:
    axes = {
        "xaxis": {"title": {"text": _text(x)}, **x_axis},
        "yaxis": {"title": {"text": _text(y)}, **y_axis},
    }
    return {"data": traces, "layout": axes | layout}


def _text(text: str, limit: int = 60) -> str:
    """Plotly reads tags and links in labels, so users' text is escaped."""
    return html.escape(text if len(text) <= limit else text[: limit - 1] + "…", quote=False)


def _overlaid(
    x: Any, series: Mapping[str, Any], x_title: str, *, mode: str = "overlay", **x_axis: Any
) -> dict[str, Any]:
    """Counts as shares of their own total, so that sets of any size compare."""
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": list(x),
            "y": (np.asarray(counts) / max(np.sum(counts), 1)).tolist(),
            "marker": {"color": colour},
            "opacity": 0.6 if mode == "overlay" else 0.85,
        }
        for (name, counts), colour in zip(
            series.items(), (_THEIRS, _OURS)[-len(series) :], strict=True
        )
    ]
    return _figure(
        traces,
        x_title,
        "Share of rows",
        x_axis,
        {"tickformat": ".0%"},
        barmode=mode,
        bargap=0.05 if mode == "overlay" else 0.25,
    )


def _heatmap(x: Any, y: Any, shades: Any, counts: Any, **details: Any) -> dict[str, Any]:
    return {
        "type": "heatmap",
        "x": list(x),
        "y": list(y),
        "z": shades.tolist(),
        "customdata": counts.tolist(),
        "colorscale": _SHADES,
        "zmin": 0,
        "showscale": False,
        "hovertemplate": "%{customdata:,} rows<extra></extra>",
        **details,
    }


def prediction_charts(encoder: Encoder, targets: TargetProfile, totals: Totals) -> Iterator[Chart]:
    if totals.scored:
        if encoder.classes:
            yield from _class_charts(encoder, targets, totals)
        else:
            yield from _amount_charts(encoder, targets, totals.shapes)


def _amount_charts(encoder: Encoder, targets: TargetProfile, shapes: Shapes) -> Iterator[Chart]:
    bins, target = targets.bins, encoder.roles.target
    middles, ends = bins.middles.tolist(), "The outer bars also hold all values beyond them."
    if not shapes.pairs.any():
        series = {"Reference": targets.counts, "Predicted": shapes.predicted}
        yield Chart(
            "Predictions beside the reference's values", ends, _overlaid(middles, series, target)
        )
        return
    series = {"Actual": shapes.pairs.sum(axis=1), "Predicted": shapes.pairs.sum(axis=0)}
    yield Chart("Predicted and actual values", ends, _overlaid(middles, series, target))
    diagonal = {
        "type": "scatter",
        "mode": "lines",
        "x": [bins.low, bins.high],
        "y": [bins.low, bins.high],
        "line": {"color": _THEIRS, "width": 1.5, "dash": "dash"},
        "hoverinfo": "skip",
    }
    cells = _heatmap(middles, middles, np.sqrt(shapes.pairs.T), shapes.pairs.T)
    yield Chart(
        "Predicted against actual",
        "Darker cells hold more rows. On the line, a prediction is exact.",
        _figure([cells, diagonal], "Actual", "Predicted", showlegend=False),
    )
    span = bins.high - bins.low
    reach = (RESIDUALS.quantile(shapes.residuals.sum(axis=0), 0.99) or 1) * span
    errors = np.clip(np.concatenate([-RESIDUALS.middles, RESIDUALS.middles]) * span, -reach, reach)
    counts, edges = np.histogram(
        errors, _BARS + 1, (-reach, reach), weights=shapes.residuals.ravel()
    )
    figure = _overlaid(
        ((edges[1:] + edges[:-1]) / 2).tolist(), {"Residuals": counts}, "Predicted minus actual"
    )
    yield Chart("Residuals", f"Right of zero, predictions were too high. {ends}", figure)


def _class_charts(encoder: Encoder, targets: TargetProfile, totals: Totals) -> Iterator[Chart]:
    assert encoder.classes is not None
    confusion, known = totals.confusion.counts, encoder.classes.names
    if confusion:
        seen = {name: sum(row.values()) for name, row in confusion.items()}
        predicted: dict[str, int] = defaultdict(int)
        for row in confusion.values():
            for name, count in row.items():
                predicted[name] += count
    else:
        seen = dict(zip(known, targets.counts.tolist(), strict=False))
        predicted = dict(zip(known, totals.votes.predicted.tolist(), strict=True))
    every = [
        name
        for name in dict.fromkeys([*known, *sorted(seen)])
        if seen.get(name) or predicted.get(name)
    ]
    common = set(sorted(every, key=lambda name: -seen.get(name, 0))[:_CLASSES_SHOWN])
    names = [name for name in every if name in common]
    cut = (
        f" Of {len(every):,} classes, the {len(names)} commonest are shown."
        if len(every) > len(names)
        else ""
    )
    places = range(len(names))
    ticks = {
        "tickvals": list(places),
        "ticktext": [_text(name, _LABEL_LENGTH) for name in names],
        "showgrid": False,
        "zeroline": False,
    }
    if len(names) > 12:
        ticks |= {"tickfont": {"size": 9}, **({"tickangle": 0} if max(map(len, names)) < 3 else {})}
    series = {
        "Actual" if confusion else "Reference": [seen.get(name, 0) for name in names],
        "Predicted": [predicted.get(name, 0) for name in names],
    }
    title = (
        "Predicted and actual classes"
        if confusion
        else "Predictions beside the reference's classes"
    )
    yield Chart(
        title,
        f"How often each class occurs.{cut}",
        _overlaid(places, series, encoder.roles.target, mode="group", **ticks),
        tall=len(names) > 12 and bool(confusion),
    )
    if confusion:
        counts = np.array(
            [[confusion.get(actual, {}).get(name, 0) for name in names] for actual in names]
        )
        shades = np.sqrt(counts / np.maximum([[seen.get(name, 0)] for name in names], 1))
        cells = _heatmap(
            places,
            places,
            shades,
            counts,
            xgap=1,
            ygap=1,
            zmax=1,
            **({"text": counts.tolist(), "texttemplate": "%{text:,}"} if len(names) <= 8 else {}),
        )
        figure = _figure([cells], "Predicted", "Actual", ticks, ticks | {"autorange": "reversed"})
        yield Chart(
            "Confusion matrix",
            f"Shaded by share of the actual class. The diagonal is right.{cut}",
            figure,
            tall=len(names) > 12,
        )


def distance_chart(nearest: Counts, usual: Counts) -> Iterator[Chart]:
    if not (nearest.sum() and usual.sum()):
        return
    reach = max(DISTANCES.quantile(counts, 0.99) or 0 for counts in (usual, nearest)) or 1
    edges = np.linspace(0, reach, _BARS + 1)
    series = {
        name: np.histogram(np.minimum(DISTANCES.middles, reach), edges, weights=counts)[0]
        for name, counts in (("Reference rows", usual), ("Queries", nearest))
    }
    caption = "If queries lie farther out than the reference's own rows, it has few like them."
    yield Chart(
        "Distance to the nearest neighbour",
        caption,
        _overlaid(((edges[1:] + edges[:-1]) / 2).tolist(), series, "Distance"),
    )


def tuning_chart(ranking: Sequence[Mapping[str, Any]], key: str) -> Chart:
    """The best combination is drawn first and boldest."""
    lines = defaultdict(list)
    for one in ranking:
        lines[f"{one['metric']}, {one['scale']}, {one['weights']}"].append((one["k"], one[key]))
    traces = [
        {
            "type": "scatter",
            "mode": "lines" if points[1:] else "markers",
            "name": name,
            "line": {"width": 1.5 if place else 3.5},
            **dict(zip("xy", zip(*sorted(points), strict=True), strict=True)),
        }
        for place, (name, points) in enumerate(lines.items())
    ]
    objective = OBJECTIVES[key]
    figure = _figure(
        traces,
        "k",
        objective.label,
        {},
        {"tickformat": ".1%"} if "%" in objective.form else {},
    )
    return Chart(
        f"{objective.label} against k",
        f"{'Lower' if objective.is_error else 'Higher'} is better. "
        "The bold line holds the best settings.",
        figure,
        tall=True,
    )
