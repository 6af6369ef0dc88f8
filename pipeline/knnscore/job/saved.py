"""Joins the options that are given with those that a model was fitted with."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from knnscore.errors import JobError
from knnscore.job.fields import flag
from knnscore.job.settings import EncodingSettings, Options
from knnscore.readers.names import fold


class SavedSettings(NamedTuple):
    """What was `given` to a fit, and what it `resolved` where nothing was."""

    given: Mapping[str, Any]
    resolved: Mapping[str, Any]


def with_saved(
    options: Mapping[str, Any], saved: SavedSettings, kind: type[Options]
) -> dict[str, Any]:
    """The saved settings, overridden by the options. Refuses one that would change the encoding."""
    options = {key: value for key, value in options.items() if value is not None}
    values = {key: value for key, value in saved.given.items() if key in kind.model_fields}
    if options.get("weights", "gaussian") != "gaussian":
        values.pop("bandwidth", None)
    fixed = {key: options.pop(key) for key in list(options) if key in EncodingSettings.model_fields}
    own = {key: value for key, value in values.items() if key in EncodingSettings.model_fields}
    if (
        "id" in fixed
        and "id" not in own
        and fold(str(fixed["id"])) not in _folded(saved.resolved["features"])
    ):
        # The reference had no ids, but the queries may.
        own["id"] = values["id"] = fixed["id"]
    asked = EncodingSettings.parse(own | fixed)
    fitted = [EncodingSettings.parse(own), EncodingSettings.parse(own | dict(saved.resolved))]
    for key in fixed:
        if all(_folded(getattr(asked, key)) != _folded(getattr(one, key)) for one in fitted):
            had = getattr(fitted[1], key)
            raise JobError(
                f"{flag(key)} would change how the reference is encoded, and the model was fitted "
                f"with {_spelled(had) if had else 'none'}.\n"
                f"Leave {flag(key)} out, or fit again without --model."
            )
    return values | options


def _folded(value: Any) -> Any:
    """Column names are the same in any case and in any order."""
    if isinstance(value, tuple | list):
        return set(map(fold, value))
    if isinstance(value, dict):
        return {fold(name): weight for name, weight in value.items()}
    return fold(value) if isinstance(value, str) else value


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        value = tuple(f"{name}={weight:g}" for name, weight in value.items())
    return ",".join(value[:12]) if isinstance(value, tuple) else str(value)
