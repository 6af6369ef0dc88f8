"""Divides the input files into units of work: small files together, large files in spans."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from knnscore.readers.source import Source, Span


@dataclass(frozen=True, order=True)
class PartId:
    """Split `index` of the `count` that one group of input files was cut into."""

    group: int
    index: int
    count: int

    @property
    def name(self) -> str:
        return f"part-{self.group:06}-{self.index:06}"

    @property
    def is_first(self) -> bool:
        return self.group == self.index == 0


@dataclass(frozen=True)
class Group:
    """Consecutive files that make one split together, or one file that may need several."""

    number: int
    files: tuple[Source, ...]


@dataclass(frozen=True)
class Split:
    """One unit of work. `span` is set only if there is one file."""

    part: PartId
    files: tuple[Source, ...]
    span: Span | None = None


def group_files(files: Sequence[Source], size: int) -> list[Group]:
    """Goes by size alone, so the driver reads nothing. No files still make one, empty, group."""
    groups: list[list[Source]] = [[]]
    stored = 0
    for file in files:
        if groups[-1] and stored + file.size > size:
            groups.append([])
            stored = 0
        groups[-1].append(file)
        stored += file.size
    return [Group(number, tuple(group)) for number, group in enumerate(groups)]


def cut_group(group: Group, size: int) -> list[Split]:
    """The same files and size always give the same splits, which lets a run resume."""
    spans = group.files[0].cut(size) if len(group.files) == 1 else [None]
    return [
        Split(PartId(group.number, index, len(spans)), group.files, span)
        for index, span in enumerate(spans)
    ]


def check_complete(parts: Sequence[PartId], groups: int) -> None:
    """Fails unless these are the splits of that many groups, each just once."""
    seen = Counter(part.group for part in set(parts))
    whole = all(seen[part.group] == part.count for part in parts)
    if not whole or len(seen) != groups or seen.total() != len(parts):
        raise RuntimeError("The runner lost or repeated a split, so nothing was published.")
