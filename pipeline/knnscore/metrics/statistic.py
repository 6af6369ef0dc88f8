"""What every statistic has: a zero, which is its default, and a sum that holds in any order."""

import operator
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainSerializer, PlainValidator

# An array, as a field of something that is saved as JSON.
SavedArray = Annotated[NDArray[Any], PlainValidator(np.array), PlainSerializer(np.ndarray.tolist)]
# An empty one stands for zeros of any shape.
Counts = SavedArray


def no_counts(merge: Any = operator.add) -> Any:
    """The field for some `Counts`."""
    return field(default_factory=lambda: np.zeros(0), metadata={"merge": merge})


def merged_by(merge: Any, default: Any = None) -> Any:
    """A field, or a dict of them, whose values combine in another way than by adding."""
    if default is dict:
        return field(default_factory=dict, metadata={"merge": merge})
    return field(default=default, metadata={"merge": merge})


@dataclass(frozen=True)
class Statistic:
    """Adds field by field. Dicts add key by key, and None or an empty array adds nothing."""

    def __add__(self, other: Self) -> Self:
        values = (
            _merge(
                getattr(self, one.name),
                getattr(other, one.name),
                one.metadata.get("merge", operator.add),
            )
            for one in fields(self)
        )
        return type(self)(*values)


def _merge(ours: Any, theirs: Any, merge: Any) -> Any:
    if _is_nothing(ours) or _is_nothing(theirs):
        return theirs if _is_nothing(ours) else ours
    if isinstance(ours, dict):
        return ours | {key: _merge(ours.get(key), value, merge) for key, value in theirs.items()}
    return merge(ours, theirs)


def _is_nothing(value: Any) -> bool:
    return value is None or (isinstance(value, np.ndarray) and not value.size)
