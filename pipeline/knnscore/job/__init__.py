"""A job: the options that it has, and how they are gathered from a file, flags and keywords."""

from knnscore.job.options import Job, Settings

__all__ = ["Job", "Settings"]
