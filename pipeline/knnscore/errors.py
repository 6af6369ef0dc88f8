"""The failures that a user can act on, and the pieces that their messages are made of."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa


class KnnscoreError(Exception):
    """An expected failure. Its message names the place, the value and the way out."""

    exit_code = 1


class JobError(KnnscoreError):
    """The settings are invalid, or do not fit the input."""

    exit_code = 2


class DataError(KnnscoreError):
    """The input is unusable: corrupt, empty, changing, or with too many bad rows."""

    exit_code = 3


class GateError(KnnscoreError):
    """The run was whole, but its metrics failed a quality gate."""

    exit_code = 4


class ReferenceRejected(DataError):
    """Too much of the reference was rejected. `rejected` lists those rows with their reasons."""

    def __init__(self, message: str, rejected: "pa.Table" = None) -> None:
        super().__init__(message)
        self.rejected = rejected


def quoted(text: str, limit: int = 80) -> str:
    """A user's text in quotes: on one line, cut short, and unable to drive a terminal."""
    return f'"{printable(text[:limit])}{"..." if len(text) > limit else ""}"'


def printable(text: str) -> str:
    """The text with its control characters spelled out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def listed(names: Iterable[str], limit: int = 12) -> str:
    """The first few names, quoted, and how many more there are."""
    names = list(names)
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + rest


def counted(count: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def figure(value: float) -> str:
    """A measurement, to about as many digits as are worth reading."""
    size = abs(value)
    if 1e3 <= size < 1e15:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def nearest_name(name: str, candidates: Iterable[str]) -> str | None:
    """The candidate that `name` is most likely a misspelling of, if any is close."""
    spellings = {candidate.lower(): candidate for candidate in candidates}
    close = difflib.get_close_matches(name.lower(), spellings, n=1)
    return spellings[close[0]] if close else None


def unknown_option(name: str, known: Iterable[str]) -> JobError:
    """The error for a flag or key that nothing declares."""
    nearest = nearest_name(name, known)
    hint = f"Did you mean {quoted(nearest)}?" if nearest else "`knnscore run --help` lists them."
    return JobError(f"There is no option {quoted(name)}. {hint}")


def check_path(path: str) -> None:
    """Refuses a path that is not text, and so could not be recorded in the output."""
    try:
        path.encode()
    except UnicodeEncodeError:
        spelled = path.encode(errors="surrogateescape").decode(errors="backslashreplace")
        raise JobError(
            f"The path {printable(spelled)} is not UTF-8.\nRename the file or folder."
        ) from None
