"""Takes the parts of an index apart into JSON and named arrays, and puts them together again."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from knnscore_kernels.arrays import Array, as_aligned


def describe(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """The JSON for records, tuples, arrays and plain values. Arrays are added to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.ascontiguousarray(value)
        return {"array": name, "dtype": value.dtype.str, "shape": list(value.shape)}
    if is_dataclass(value) or hasattr(value, "_fields"):
        keys = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
        parts = {key: describe(getattr(value, key), f"{name}.{key}", arrays) for key in keys}
        return {"record": type(value).__name__, "fields": parts}
    if isinstance(value, tuple):
        return [describe(item, f"{name}.{place}", arrays) for place, item in enumerate(value)]
    return value


def rebuild(description: Any, arrays: Mapping[str, Array], records: Iterable[type]) -> Any:
    """The value that was described, out of the given types of record. Shares aligned arrays."""
    if isinstance(description, list):
        return tuple(rebuild(item, arrays, records) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        array = np.asarray(arrays[description["array"]])
        if (array.dtype.str, list(array.shape)) != (description["dtype"], description["shape"]):
            raise ValueError(f"the array {description['array']} is not the one that was exported")
        return as_aligned(array)
    record = {each.__name__: each for each in records}[description["record"]]
    parts = description["fields"].items()
    return record(**{key: rebuild(part, arrays, records) for key, part in parts})
