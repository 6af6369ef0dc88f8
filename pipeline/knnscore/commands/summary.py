"""The lines of a command's closing summary, each a label and a value."""

from collections.abc import Iterator, Mapping
from typing import Any

from knnscore.errors import counted, figure, listed, quoted
from knnscore.metrics.objectives import OBJECTIVES

Facts = Iterator[tuple[str, str]]

_REASONS_SHOWN = 8
_RANKS_SHOWN = 8
_BARS = "▁▂▃▄▅▆▇█"


def run_facts(metrics: Mapping[str, Any]) -> Facts:
    rows, drift = metrics["rows"], metrics["drift"]
    yield from _quality(metrics)
    if 0 < rows["labelled"] < rows["scored"]:
        yield "Labelled", f"{counted(rows['labelled'], 'row')}; the metrics cover only these"
    if unreadable := metrics["unreadable_targets"]:
        yield "Unlabelled", f"{counted(unreadable, 'row')} with a target that could not be read"
    if own := metrics["self_excluded"]:
        yield "Self excluded", f"{counted(own, 'row')} had a neighbour with the same id left out"
    if metrics.get("duplicate_share"):
        yield (
            "Duplicates",
            f"{metrics['duplicate_share']:.1%} of rows have a twin, which flatters the metrics",
        )
    elif metrics["exact_matches"]:
        matches = counted(metrics["exact_matches"], "row")
        yield "Exact matches", f"{matches} at distance 0 from the reference, which may be a leak"
    if shifted := [name for name, feature in drift["features"].items() if feature["shifted"]]:
        yield "Drift", f"unlike the reference in {listed(shifted, 5)}"
    if metrics["gates"]:
        yield "Gates passed", "; ".join(gate["require"] for gate in metrics["gates"])
    yield "Rejected", counted(rows["rejected"], "row")
    yield from reasons(metrics["rejected_by_reason"])
    yield from _reference(metrics["reference"])


def _quality(metrics: Mapping[str, Any]) -> Facts:
    baseline = metrics["baseline"]
    if not metrics["rows"]["labelled"]:
        yield "Metrics", "none, since no scored row has a target"
    elif metrics["task"] == "regression":
        yield (
            "MSE",
            f"{metrics['mse']:.6f}" if 1e-3 <= metrics["mse"] < 1e3 else figure(metrics["mse"]),
        )
        for key in ("rmse", "mae"):
            yield key.upper(), f"{figure(metrics[key])} (the mean alone: {figure(baseline[key])})"
        yield "R2", "undefined" if metrics["r2"] is None else figure(metrics["r2"])
        if "coverage" in metrics:
            width = figure(metrics["interval_width"])
            yield "Intervals", f"{width} wide; they hold {metrics['coverage']:.1%} of the targets"
    else:
        tally = f"{metrics['correct']:,} right, {metrics['wrong']:,} wrong"
        guess = f"the commonest class alone: {baseline['accuracy']:.2%}"
        yield "Accuracy", f"{metrics['accuracy']:.2%} ({tally}; {guess})"
        yield "Macro F1", f"{metrics['macro_f1']:.4f}"
        if metrics["roc_auc"] is not None:
            yield "ROC AUC", f"{metrics['roc_auc']:.4f}"
            guess = f"guessing: {baseline['average_precision']:.4f}"
            positive = quoted(metrics["positive_class"])
            yield "Avg precision", f"{metrics['average_precision']:.4f} for {positive} ({guess})"


def fit_facts(metrics: Mapping[str, Any]) -> Facts:
    yield "Task", metrics["task"]
    yield from _reference(metrics["reference"])
    yield "Shards", f"{metrics['shards']:,}"
    if files := metrics.get("files"):
        yield "Files", ", ".join(f"{count:,} {what}" for what, count in files.items())
    if metrics.get("fresh_fit_due"):
        shifted = listed(
            (name for name, one in metrics["drift"]["features"].items() if one["shifted"]), 5
        )
        yield (
            "Drift",
            f"the new rows have drifted in {shifted}; a fresh fit, without --model, is due",
        )


def _reference(reference: Mapping[str, Any]) -> Facts:
    yield (
        "Reference",
        f"{counted(reference['used'], 'row')} used, {reference['rejected']:,} rejected",
    )
    yield from reasons(reference["rejected_by_reason"])
    if reference["constant_features"]:
        yield "Constant", listed(reference["constant_features"], 5)


def reasons(counts: Mapping[str, int]) -> Facts:
    """The lines that stand under a count of rejected rows."""
    items = list(counts.items())
    for reason, count in items[:_REASONS_SHOWN]:
        yield "", f"  {count:,} x {reason}"
    if rest := sum(count for _, count in items[_REASONS_SHOWN:]):
        yield "", f"  {rest:,} for other reasons"


def ranking_facts(metrics: Mapping[str, Any]) -> Facts:
    ranking, key = metrics["ranking"], metrics["objective"]
    objective = OBJECTIVES[key]
    for place, one in enumerate(ranking[:_RANKS_SHOWN], start=1):
        settings = f"k={one['k']:<3} {one['weights']:<8} {one['metric']}  {one['scale']:<8}"
        answered = f"{one['answered']:,} of {counted(metrics['held_out'], 'row')} answered"
        yield (
            f"{place}.",
            f"{objective.label} {objective.shown(one[key]):<9} {settings}  {answered}",
        )
    baseline = objective.shown(metrics["baseline"][key])
    guess = "the mean" if metrics["task"] == "regression" else "the commonest class"
    yield ("Baseline", f"{objective.label} {baseline}, by always guessing {guess}")
    rest = ("weights", "metric", "scale")
    errors = sorted(
        (one["k"], objective.error(one[key]))
        for one in ranking
        if all(one[name] == ranking[0][name] for name in rest)
    )
    low, high = min(error for _, error in errors), max(error for _, error in errors)
    bars = "".join(
        _BARS[round((error - low) / (high - low or 1) * (len(_BARS) - 1))] for _, error in errors
    )
    yield "Error by k", f"{errors[0][0]} {bars} {errors[-1][0]}"
    yield from _reference(metrics["reference"])
