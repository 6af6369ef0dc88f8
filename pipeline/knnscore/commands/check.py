"""`knnscore check`: everything that a run does before launch, and a look at some query rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from knnscore.commands.summary import reasons
from knnscore.commands.terminal import Terminal
from knnscore.encoding.columns import Column
from knnscore.errors import DataError, counted, listed
from knnscore.plan import Sample, make_plan, sample_queries, settle_doubt
from knnscore.publish.failure import explaining_system_errors
from knnscore.publish.folder import OutputFolder
from knnscore.publish.manifest import fingerprint
from knnscore.readers.source import Source
from knnscore.runner import Request, check_folder
from knnscore.storage.options import using

_KINDS = {
    "number": "Numbers",
    "category": "Categories",
    "boolean": "Booleans",
    "time": "Dates",
    "vector": "Vectors",
}


def check(request: Request, terminal: Terminal) -> None:
    job = request.job
    with using(request.engine.store_options), explaining_system_errors():
        inputs = request.find_inputs()
        identity = fingerprint(job, inputs)
        done = bool(job.output) and OutputFolder(job.output).holds(identity)
        if job.output and not done:
            check_folder(request, identity)
        plan = make_plan(job, inputs, request.model)
        if plan.fitting and plan.sample.is_doubtful:
            whole = settle_doubt(plan.fitting, plan.reference)
            plan = replace(plan, sample=Sample(whole.encoder, whole.profile))
        read, rejects = sample_queries(plan)
    encoder, profile = plan.sample.encoder, plan.sample.profile
    features = encoder.roles.features
    if complaint := rejects.excess(read, job.max_rejected, "sampled query row", features):
        raise DataError(complaint)
    reference = f"a saved model of {counted(profile.rows, 'row')}"
    if plan.fitting:
        reference = _extent(plan.reference, profile.read, profile.rejects.count)
    facts = [
        ("Task", f"{encoder.task} of {listed([job.target])}"),
        *_features(encoder.features),
        ("Search", f"k={job.k}, {job.metric}, {job.weights} weights"),
        ("Reference", reference),
        *reasons(profile.rejects.by_reason()),
        ("Queries", _extent(plan.queries, read, rejects.count)),
        *reasons(rejects.by_reason()),
        *([("Empty files", listed(plan.blank_files, 3))] if plan.blank_files else []),
    ]
    if job.output:
        facts.append(("Output", f"{job.output} (this run is already done)" if done else job.output))
    fields = {"event": "valid", "task": encoder.task, "features": features, "already_done": done}
    terminal.result("The job is valid", facts, fields)


def _features(columns: Sequence[Column]) -> Iterator[tuple[str, str]]:
    for kind, label in _KINDS.items():
        if names := [column.name for column in columns if column.kind == kind]:
            yield label, listed(names)


def _extent(files: Sequence[Source], sampled: int, bad: int) -> str:
    rows = counted(sum(file.estimated_rows for file in files), "row")
    about = "" if all(file.is_counted for file in files) else "about "
    return f"{about}{rows} in {counted(len(files), 'file')}; {bad:,} bad among {sampled:,} sampled"
