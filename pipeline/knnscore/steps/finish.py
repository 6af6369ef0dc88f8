"""Each pipeline's last step: checks that the run is whole and acceptable, and publishes it."""

import datetime as dt
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa

from knnscore import storage
from knnscore.encoding.encoder import Encoder
from knnscore.errors import DataError, GateError, JobError, KnnscoreError, counted
from knnscore.inputs import find_inputs
from knnscore.job import EvaluateJob, Job, ScoringJob, TuneJob
from knnscore.job.loading import as_toml
from knnscore.metrics.gates import Gate, failures
from knnscore.metrics.totals import Totals
from knnscore.plan import no_query_rows
from knnscore.publish.commit import commit, finish_interrupted
from knnscore.publish.formats import part_writer
from knnscore.publish.manifest import (
    BEST,
    METRICS,
    REJECTED,
    REJECTED_REFERENCE,
    REPORT,
    Inputs,
    OutputFile,
    describe_run,
    to_bytes,
)
from knnscore.publish.stage import Receipt
from knnscore.readers.files import changed_during_run
from knnscore.readers.splits import check_complete
from knnscore.reference.fit import Fitting
from knnscore.reference.fitted import FittedModel
from knnscore.reference.folder import stage_model
from knnscore.reference.survey import Survey
from knnscore.report.page import run_page, tuning_page
from knnscore.steps.context import RunContext
from knnscore.steps.score import Broadcast
from knnscore.summary import fit_metrics, query_metrics, reference_metrics
from knnscore.targets import target_for
from knnscore.validation.tuning import Trial, held_out_count, objective, rank


@dataclass(frozen=True)
class _Ending:
    """What a run adds to its parts. If there is a `refusal`, the summaries are only staged."""

    summaries: dict[str, bytes]
    encoders: Sequence[Encoder]
    receipt: Receipt = field(default_factory=Receipt)
    refusal: KnnscoreError | None = None


def finish_run(
    receipt: Receipt,
    broadcast: Broadcast,
    job: ScoringJob,
    context: RunContext,
    inputs: Inputs,
    groups: int,
) -> None:
    """`receipt` is the sum of all receipts. Like the two below, it is safe to repeat."""

    def summarise() -> _Ending:
        check_complete(receipt.parts, groups)
        model, totals = broadcast.models[0], receipt.totals
        target = target_for(model.encoder, model.profile, job)
        metrics = query_metrics(target, totals)
        if isinstance(job, EvaluateJob):
            share = totals.exact_matches / totals.scored if totals.scored else None
            metrics |= {"evaluation": job.evaluation, "duplicate_share": share}
        metrics["gates"] = [Gate.parse(text).judge(metrics) for text in job.require]
        refusal = _refusal(totals, metrics, context)
        page = run_page(job, target, totals, metrics, refusal)
        return _Ending(
            {METRICS: to_bytes(metrics), REPORT: page.encode()},
            [one.encoder for one in broadcast.models],
            receipt + _stage_rejected(model.rejected_rows(), context),
            refusal,
        )

    _publish(summarise, context, inputs)


def finish_fit(
    models: Sequence[FittedModel],
    sides: Sequence[Survey],
    fitting: Fitting,
    context: RunContext,
    inputs: Inputs,
) -> None:
    def summarise() -> _Ending:
        (model,) = models
        metrics = fit_metrics(model, fitting.earlier, sides[0].drift)
        files = tuple(stage_model(model, context.stage.folder))
        return _Ending({METRICS: to_bytes(metrics)}, [model.encoder], Receipt(files=files))

    _publish(summarise, context, inputs)


def finish_tuning(
    trials: Sequence[Trial],
    sides: Sequence[Survey],
    job: TuneJob,
    context: RunContext,
    inputs: Inputs,
) -> None:
    def summarise() -> _Ending:
        (survey,) = sides
        encoder, profile = survey.encoder, survey.profile
        figure = objective(job, target_for(encoder, profile, job))
        ranking = rank(trials, figure)
        metrics = {
            "task": encoder.task,
            "evaluation": job.evaluation,
            "objective": figure,
            "held_out": held_out_count(survey, job),
            "baseline": ranking[0]["baseline"],
            "reference": reference_metrics(encoder, profile),
            "ranking": [{k: v for k, v in one.items() if k != "baseline"} for one in ranking],
        }
        best = {key: ranking[0][key] for key in ("k", "weights", "metric", "scale")}
        best |= {
            "scale": None if best["scale"] == "default" else best["scale"],
            "task": encoder.task,
        }
        summaries = {
            METRICS: to_bytes(metrics),
            BEST: as_toml(job, best).encode(),
            REPORT: tuning_page(job, encoder, metrics).encode(),
        }
        return _Ending(summaries, [encoder], _stage_rejected(survey.rows().rejected(), context))

    _publish(summarise, context, inputs)


def _publish(summarise: Callable[[], _Ending], context: RunContext, inputs: Inputs) -> None:
    """Stages the summaries even of a run that they refuse, so that people can see why."""
    stage = context.stage
    with context.working(), context.folder.changing() as folder:
        finish_interrupted(folder)
        if not folder.holds(context.fingerprint):
            context.check_current()
            _check_inputs_unchanged(context.job, inputs)
            ending = summarise()
            for name, content in ending.summaries.items():
                folder.write(stage.path(name), content)
            if ending.refusal:
                raise ending.refusal
            files = [*ending.receipt.files, *map(stage.describe, ending.summaries)]
            details = _details(ending, context) | {"inputs": asdict(inputs)}
            commit(folder, stage, describe_run(context.fingerprint, files, details))
        # The run stands whether or not this works, and the next one clears what is left.
        with suppress(OSError, storage.LockLost):
            if folder.launch() == context.launch:
                folder.clear_work()


def _stage_rejected(tables: Iterable[pa.Table], context: RunContext) -> Receipt:
    """Lists the reference's rejected rows, if it has any."""
    path = f"{REJECTED_REFERENCE}/part-000000-000000.{context.job.format}"
    with part_writer(context.stage.path(path), [context.job.id]) as writer:
        for table in tables:
            writer.write(table)
    files: tuple[OutputFile, ...] = (
        (context.stage.describe(path, writer.rows),) if writer.started else ()
    )
    return Receipt(files=files, escaped=writer.escaped)


def _refusal(totals: Totals, metrics: dict[str, Any], context: RunContext) -> KnnscoreError | None:
    job, stage = context.job, context.stage
    if not totals.read and not job.allow_empty:
        return no_query_rows(job)
    features = metrics["drift"]["features"]
    complaint = totals.rejects.excess(totals.read, job.max_rejected, "query row", features)
    if complaint := complaint or _too_many_abstained(totals, job):
        return DataError(f"{complaint}\nThey are listed in {stage.path(REJECTED)}")
    failed = list(failures(metrics["gates"]))
    where = f"Nothing was published. {METRICS} and {REPORT} are in {stage.folder}"
    return GateError("\n".join([*failed, where])) if failed else None


def _too_many_abstained(totals: Totals, job: Job) -> str | None:
    abstained = totals.rejects.abstained
    if abstained <= job.max_abstained * (asked := totals.scored + abstained):
        return None
    rules = {
        f"--match {','.join(job.match)}": bool(job.match),
        f"--before {job.before}": bool(job.before),
        f"--max-distance {job.max_distance or 0:g}": job.max_distance is not None,
    }
    named = " and ".join(rule for rule, is_used in rules.items() if is_used) or "--exclude-self"
    return (
        f"{abstained:,} of {counted(asked, 'query row')} ({abstained / asked:.1%}) have no "
        f"eligible neighbour under {named}.\nCheck that the queries and the reference agree on "
        f"that, or raise --max-abstained from {job.max_abstained * 100:g}%."
    )


def _check_inputs_unchanged(job: Job, before: Inputs) -> None:
    stamps = {*before.reference, *before.queries}
    try:
        now = find_inputs(job, quiet=True)
        changed = stamps ^ {*now.reference, *now.queries}
    except JobError:
        changed = {file for file in stamps if storage.stamp(file.path) != file.stamp} or stamps
    if changed:
        raise changed_during_run(min(changed).path)


def _details(ending: _Ending, context: RunContext) -> dict[str, Any]:
    job, encoder = context.job, ending.encoders[0]
    resolved = {"command": job.command, "task": encoder.task, "features": encoder.roles.features}
    scalings = [dict(one.describe_scaling()) for one in ending.encoders]
    return {
        "started": context.started,
        "finished": dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
        "job": job.model_dump(mode="json", exclude_none=True) | resolved,
        "runner": context.runner,
        **({"scaling": scalings[0]} if len(scalings) == 1 else {"scaling_by_fold": scalings}),
        "formulas_escaped": ending.receipt.escaped,
        "parts_resumed": ending.receipt.resumed,
    }
