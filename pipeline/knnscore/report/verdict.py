"""What a reader sees first: whether the run was fine, why not, and its headline figures."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from knnscore.errors import GateError, KnnscoreError, counted, figure, listed, quoted
from knnscore.metrics.gates import failures

_NOTABLE_SHARE = 0.01
_FAR_SHARE = 0.1
_ENOUGH_ROWS = 30
_DASH = "\N{EN DASH}"


@dataclass(frozen=True)
class Verdict:
    level: Literal["fine", "look", "failed"]
    headline: str
    findings: list[str]


@dataclass(frozen=True)
class Headline:
    label: str
    value: str
    note: str = ""


def judge(metrics: Mapping[str, Any], refusal: KnnscoreError | None) -> Verdict:
    findings = list(_findings(metrics))
    if isinstance(refusal, GateError):
        return Verdict("failed", "Not published: a quality gate failed", findings)
    if refusal:
        return Verdict(
            "failed",
            "Not published: the input is unusable",
            [str(refusal).splitlines()[0], *findings],
        )
    if findings:
        return Verdict("look", "Published, but worth a look", findings)
    gates = f"{counted(len(metrics['gates']), 'gate')} passed. " if metrics["gates"] else ""
    known = "" if metrics["rows"]["labelled"] else " Without actual values, accuracy is unknown."
    return Verdict(
        "fine",
        "Published, and nothing stands out",
        [f"{gates}The rows resemble the reference, and few or none were rejected.{known}"],
    )


def _findings(metrics: Mapping[str, Any]) -> Iterator[str]:
    rows, drift, baseline = metrics["rows"], metrics["drift"], metrics["baseline"]
    yield from failures(metrics["gates"])
    if not rows["read"]:
        yield "There were no rows to score."
    if baseline and (
        metrics["mse"] > baseline["mse"]
        if "mse" in baseline
        else metrics["accuracy"] < baseline["accuracy"]
    ):
        yield "The predictions are worse than one constant guess would be."
    if shifted := [name for name, feature in drift["features"].items() if feature["shifted"]]:
        yield f"The rows differ from the reference in {listed(shifted, 4)}."
    if rows["scored"] >= _ENOUGH_ROWS and (drift["far_share"] or 0) > _FAR_SHARE:
        yield f"{drift['far_share']:.0%} of the rows are unusually far from any reference row."
    if rows["rejected"] > _NOTABLE_SHARE * rows["read"]:
        yield f"{rows['rejected'] / rows['read']:.1%} of the rows got no prediction."
    if metrics["exact_matches"] > _NOTABLE_SHARE * rows["scored"] and rows["labelled"]:
        share = metrics["exact_matches"] / rows["scored"]
        yield f"{share:.1%} of the rows have a twin in the reference, flattering the metrics."


def headlines(metrics: Mapping[str, Any]) -> Iterator[Headline]:
    rows, drift = metrics["rows"], metrics["drift"]
    yield Headline(
        "Rows scored",
        f"{rows['scored']:,}",
        f"{rows['rejected']:,} rejected\n{rows['labelled']:,} labelled",
    )
    if rows["labelled"]:
        yield from _amounts(metrics) if metrics["task"] == "regression" else _classes(metrics)
    elif drift["max_psi"] is not None:
        yield Headline(
            "Largest drift index", f"{drift['max_psi']:.2f}", "above 0.25 is a clear shift"
        )
        if drift["far_share"] is not None:
            yield Headline("Unusually far rows", f"{drift['far_share']:.1%}", "about 1% is normal")


def _amounts(metrics: Mapping[str, Any]) -> Iterator[Headline]:
    ranges = metrics["confidence_intervals"] or {}
    for key, label in (("rmse", "RMSE"), ("mae", "Mean absolute error")):
        likely = f"95% CI {_DASH.join(map(figure, ranges[key]))}\n" if ranges else ""
        yield Headline(
            label,
            figure(metrics[key]),
            f"{likely}mean alone: {figure(metrics['baseline'][key])}",
        )
    if metrics["median_ape"] is not None:
        yield Headline("Median error", f"{metrics['median_ape']:.1%}", "of the actual value")
    if metrics["r2"] is not None:
        yield Headline(
            "R²", f"{metrics['r2']:.3f}", f"1 is perfect\nbias: {figure(metrics['bias'])}"
        )
    if "coverage" in metrics:
        yield Headline(
            "Within the interval",
            f"{metrics['coverage']:.1%}",
            f"intervals are {figure(metrics['interval_width'])} wide",
        )


def _classes(metrics: Mapping[str, Any]) -> Iterator[Headline]:
    low, high = metrics["confidence_intervals"]["accuracy"]
    guess = metrics["baseline"]["accuracy"]
    note = f"95% CI {low:.1%}{_DASH}{high:.1%}\nguessing the commonest: {guess:.1%}"
    yield Headline("Accuracy", f"{metrics['accuracy']:.1%}", note)
    yield Headline(
        "Balanced accuracy", f"{metrics['balanced_accuracy']:.1%}", "every class counts equally"
    )
    yield Headline(
        "Macro F1",
        f"{metrics['macro_f1']:.3f}",
        f"{metrics['correct']:,} right, {metrics['wrong']:,} wrong",
    )
    if metrics["roc_auc"] is not None:
        yield Headline("ROC AUC", f"{metrics['roc_auc']:.3f}", "0.5 is chance; 1 is perfect")
        guess = metrics["baseline"]["average_precision"]
        note = f"for {quoted(metrics['positive_class'], 30)}\nguessing: {guess:.3f}"
        yield Headline("Average precision", f"{metrics['average_precision']:.3f}", note)
