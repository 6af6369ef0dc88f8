"""Divides the query files into units of work: small files together, large files in spans."""

from collections.abc import Sequence
from dataclasses import dataclass

from knnscore.publish.stage import PartId
from knnscore.readers.files import InputFile
from knnscore.readers.source import Span


@dataclass(frozen=True)
class Group:
    """Consecutive files that make one split together, or one file that may need several."""

    number: int
    files: tuple[InputFile, ...]


@dataclass(frozen=True)
class Split:
    """The input of one output part. `span` is set only if there is one file."""

    part: PartId
    files: tuple[InputFile, ...]
    span: Span | None = None


def group_files(files: Sequence[InputFile], size: int) -> list[Group]:
    """Goes by size alone, so the driver reads nothing. No files still make one, empty, group."""
    groups: list[list[InputFile]] = [[]]
    stored = 0
    for file in files:
        if groups[-1] and stored + file.stamp.size > size:
            groups.append([])
            stored = 0
        groups[-1].append(file)
        stored += file.stamp.size
    return [Group(number, tuple(group)) for number, group in enumerate(groups)]


def cut_group(group: Group, size: int) -> list[Split]:
    """The same files and size always give the same splits, which lets a run resume."""
    spans = group.files[0].cut(size) if len(group.files) == 1 else [None]
    return [
        Split(PartId(group.number, index, len(spans)), group.files, span)
        for index, span in enumerate(spans)
    ]
