"""A job: the options that it has, and how they are gathered from a file, flags and keywords."""

from knnscore.job.options import Job
from knnscore.job.settings import FileSettings, Settings

__all__ = ["FileSettings", "Job", "Settings"]
