"""`knnscore check`: everything that a run does before launch, and a look at some query rows."""

from collections.abc import Iterator, Sequence

from knnscore.commands.summary import reasons
from knnscore.commands.terminal import Terminal
from knnscore.errors import DataError, counted, listed
from knnscore.features.columns import Column
from knnscore.inputs import find_inputs
from knnscore.job import Job
from knnscore.plan import make_plan, sample_queries
from knnscore.publish.failure import explaining_system_errors
from knnscore.publish.folder import OutputFolder
from knnscore.publish.manifest import Inputs, fingerprint
from knnscore.readers.files import InputFile
from knnscore.transforms.engine import Engine

_KINDS = {
    "number": "Numbers",
    "category": "Categories",
    "boolean": "Booleans",
    "time": "Dates",
    "vector": "Vectors",
}


def check(job: Job, engine: Engine, terminal: Terminal) -> None:
    with explaining_system_errors():
        inputs = find_inputs(job)
        done = bool(job.output) and _check_folder(job, inputs)
        plan = make_plan(job, inputs, runs_here=engine.is_local)
        read, rejects = sample_queries(plan)
    if complaint := rejects.excess(read, job.max_rejected, "sampled query row"):
        raise DataError(complaint)
    fit = plan.sampled
    features = fit.roles.features
    facts = [
        ("Task", f"{fit.survey.task} of {listed([job.target])}"),
        *_features(fit.survey.features),
        ("Search", f"k={job.k}, {job.metric}, {job.weights} weights"),
        ("Reference", _extent(plan.reference, fit.read, fit.rejects.count)),
        *reasons(fit.rejects.by_reason()),
        ("Queries", _extent(plan.queries, read, rejects.count)),
        *reasons(rejects.by_reason()),
        *([("Empty files", listed(plan.blank_files, 3))] if plan.blank_files else []),
    ]
    if job.output:
        facts.append(("Output", f"{job.output} (this run is already done)" if done else job.output))
    fields = {"event": "valid", "task": fit.survey.task, "features": features, "already_done": done}
    terminal.result("The job is valid", facts, fields)


def _check_folder(job: Job, inputs: Inputs) -> bool:
    """Refuses an output folder that the run would. True if the run is already done."""
    folder, identity = OutputFolder(job.output), fingerprint(job, inputs)
    if folder.holds(identity):
        return True
    folder.check_usable(identity, overwrite=job.overwrite)
    return False


def _features(columns: Sequence[Column]) -> Iterator[tuple[str, str]]:
    for kind, label in _KINDS.items():
        if names := [column.name for column in columns if column.kind == kind]:
            yield label, listed(names)


def _extent(files: Sequence[InputFile], sampled: int, bad: int) -> str:
    rows = counted(sum(file.estimated_rows for file in files), "row")
    about = "" if all(file.is_counted for file in files) else "about "
    return f"{about}{rows} in {counted(len(files), 'file')}; {bad:,} bad among {sampled:,} sampled"
