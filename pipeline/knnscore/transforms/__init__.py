"""The only Beam code: the job's graph, the engine that runs it, and `Score` for other pipelines."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knnscore.transforms.score import Score

__all__ = ["Score"]


def __getattr__(name: str) -> Any:
    # On first use, so that `knnscore check` can import the engine without loading Beam.
    if name != "Score":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from knnscore.transforms.score import Score

    return Score
