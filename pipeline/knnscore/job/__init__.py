"""A job: the options that it has, and how they are gathered from a file, flags and keywords."""

from knnscore.job.options import EvaluateJob, FitJob, HeldOutJob, Job, RunJob, ScoringJob, TuneJob
from knnscore.job.settings import EncodingSettings, FileSettings, ScoringSettings, Settings

__all__ = [
    "EncodingSettings",
    "EvaluateJob",
    "FileSettings",
    "FitJob",
    "HeldOutJob",
    "Job",
    "RunJob",
    "ScoringJob",
    "ScoringSettings",
    "Settings",
    "TuneJob",
]
