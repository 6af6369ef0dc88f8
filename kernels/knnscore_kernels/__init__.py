"""Exact k-nearest-neighbour search: arrays in, arrays out.

`Index` loads on first use, so that `knnscore_kernels.contract` costs no NumPy import.
"""

from typing import TYPE_CHECKING

from knnscore_kernels import forks

if TYPE_CHECKING:
    from knnscore_kernels.index import Index

__all__ = ["Index"]

forks.watch()


def __getattr__(name: str) -> object:
    if name == "Index":
        from knnscore_kernels.index import Index

        return Index
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
