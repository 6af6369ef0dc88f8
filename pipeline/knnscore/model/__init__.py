"""Fitting and scoring, on tables. The pipeline's steps and the Python interface share it all."""

from knnscore.model.in_memory import Model, Result

__all__ = ["Model", "Result"]
