"""Puts a report's verdict, charts and tables on one page."""

from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any

import jinja2

from knnscore.encoding.encoder import Encoder
from knnscore.errors import KnnscoreError, counted
from knnscore.job import HeldOutJob, Job
from knnscore.metrics.objectives import OBJECTIVES
from knnscore.metrics.totals import Totals
from knnscore.report import charts, tables
from knnscore.report.verdict import Headline, Verdict, headlines, judge
from knnscore.targets import Target
from knnscore.version import VERSION

Sections = dict[str, list[charts.Chart | tables.Table]]


def run_page(
    job: Job,
    target: Target,
    totals: Totals,
    metrics: Mapping[str, Any],
    refusal: KnnscoreError | None,
) -> str:
    """For `run` and `evaluate`. `refusal` is why the run was not published, if it was not."""
    sections: Sections = {
        "Predictions": [
            *charts.prediction_charts(target.encoder, target.profile.targets, totals),
            *tables.class_table(metrics),
        ],
        "Slices": list(tables.slice_tables(metrics)),
        "Drift": [
            *tables.drift_table(metrics),
            *charts.distance_chart(totals.drift.nearest, target.profile.calibration.nearest),
        ],
        "Rejected rows": list(tables.reject_tables(metrics)),
    }
    return _render(
        job,
        target.encoder,
        target.profile.read,
        judge(metrics, refusal),
        list(headlines(metrics)),
        sections,
        tables.miss_rows(totals.misses),
    )


def tuning_page(job: Job, encoder: Encoder, metrics: Mapping[str, Any]) -> str:
    ranking = metrics["ranking"]
    best = ranking[0]
    objective = OBJECTIVES[key := metrics["objective"]]
    guess = f"one constant guess: {objective.shown(metrics['baseline'][key])}"
    answered = f"{best['answered']:,} of {counted(metrics['held_out'], 'row')} answered"
    score = Headline(objective.label, objective.shown(best[key]), f"{guess}\n{answered}")
    chosen = [
        Headline(label, str(best[key]))
        for key, label in (
            ("k", "k"),
            ("weights", "Weights"),
            ("metric", "Metric"),
            ("scale", "Scaling"),
        )
    ]
    note = "They are in best.toml. Picked on these rows, they may do a little worse on new ones."
    verdict = Verdict("fine", f"The best of {counted(len(ranking), 'setting')}", [note])
    sections: Sections = {
        "Settings compared": [
            charts.tuning_chart(ranking, key),
            tables.ranking_table(ranking, key),
        ],
        "Rejected rows": list(tables.reject_tables(metrics)),
    }
    return _render(
        job, encoder, metrics["reference"]["read"], verdict, [score, *chosen], sections, []
    )


def _render(
    job: Job,
    encoder: Encoder,
    reference_rows: int,
    verdict: Verdict,
    figures: list[Headline],
    sections: Sections,
    misses: list[dict[str, Any]],
) -> str:
    action = {"run": "Scoring", "evaluate": "Evaluating", "tune": "Tuning"}[job.command]
    return _template().render(
        title=f"{action} {job.target}",
        context=[
            job.date.isoformat(),
            f"reference of {counted(reference_rows, 'row')}",
            *([job.evaluation] if isinstance(job, HeldOutJob) else []),
        ],
        verdict=verdict,
        headlines=figures,
        sections={title: items for title, items in sections.items() if items},
        misses=misses,
        settings=tables.settings_rows(job, encoder),
        version=VERSION,
        # Read from the package, since importing Plotly's Python side would only cost time.
        plotly=(resources.files("plotly") / "package_data/plotly.min.js").read_text("utf-8"),
    )


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("knnscore.report", "")
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    ).get_template("page.html")
