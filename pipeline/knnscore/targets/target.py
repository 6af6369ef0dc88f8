"""What regression and classification both do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.encoding.encoder import Encoder
from knnscore.encoding.scaling import Floats
from knnscore.job import ScoringSettings
from knnscore.metrics.totals import Totals
from knnscore.reference.fitted import Reference
from knnscore.reference.profile import Profile
from knnscore.schema import Rows
from knnscore.search.neighbors import Neighbors
from knnscore.search.voters import find_voters

# An amount or a class code for each query, and then whatever else the task says of it.
Answers = Sequence[NDArray[Any]]


class Actual(NamedTuple):
    """The queries' own targets: amounts with NaN, or class codes with a negative, for none.

    Codes past the reference's classes are positions in `other_labels`. `unreadable` marks the
    rows that hold something other than a target or a gap, such as `TBD`.
    """

    values: NDArray[Any]
    unreadable: NDArray[np.bool_]
    other_labels: Sequence[str] = ()

    def take(self, which: NDArray[Any]) -> "Actual":
        return Actual(self.values[which], self.unreadable[which], self.other_labels)


class Target(ABC):
    """Reads its column in the queries, predicts it, and tallies how right that was."""

    def __init__(self, encoder: Encoder, profile: Profile, settings: ScoringSettings) -> None:
        self.encoder, self.profile, self.settings = encoder, profile, settings

    def predict(self, reference: Reference, found: Neighbors) -> Answers:
        """For queries that all have a neighbour."""
        whole = [np.empty((len(found), *one.shape[1:]), one.dtype) for one in self.no_answers()]
        for voters in find_voters(reference, found, self.settings):
            answers = self.combine(*voters.nearest(self.settings.k))
            if len(voters.places) == len(found):
                return answers
            for column, part in zip(whole, answers, strict=True):
                column[voters.places] = part
        return whole

    @abstractmethod
    def no_answers(self) -> Answers:
        """What `combine` gives for no queries."""

    @abstractmethod
    def combine(self, distances: Floats, targets: NDArray[Any], weights: Floats) -> Answers:
        """From [queries, voters] arrays, as `Voters.nearest` gives them."""

    @property
    @abstractmethod
    def column_names(self) -> tuple[list[str], list[str]]:
        """Of the output's columns that come before those about the neighbours, and after them."""

    @abstractmethod
    def columns(self, answers: Answers) -> list[Any]:
        """One array for each of the `column_names`."""

    @abstractmethod
    def as_written(self, targets: NDArray[Any]) -> pa.Array:
        """Reference rows' targets, in the type that the output gives them."""

    @abstractmethod
    def as_shown(self, target: float, actual: Actual) -> float | str:
        """One target, for the report."""

    @abstractmethod
    def output_type(self, stored: pa.DataType) -> pa.DataType:
        """The type in which the output repeats the queries' own targets."""

    @abstractmethod
    def read(self, rows: Rows) -> Actual:
        """Of a batch that has the target's column."""

    @abstractmethod
    def unlabelled(self, count: int) -> Actual: ...

    @abstractmethod
    def errors(self, actual: Actual, answers: Answers) -> tuple[Floats, Floats]:
        """Each query's error, NaN without a label, and how bad a miss that is."""

    @abstractmethod
    def score(self, actual: NDArray[Any], answers: Answers) -> Totals:
        """The part of the tally that `figures` needs, for the values of an `Actual`."""

    @abstractmethod
    def tally(self, actual: Actual, answers: Answers) -> Totals:
        """All that `report` and the charts need."""

    @abstractmethod
    def figures(self, totals: Totals) -> dict[str, Any]:
        """The figures by which settings can be ranked, and the `baseline`'s."""

    @abstractmethod
    def report(self, totals: Totals) -> dict[str, Any]:
        """This task's part of `metrics.json`."""

    @property
    @abstractmethod
    def objectives(self) -> list[str]:
        """The `figures` that can rank settings here. The first is the default."""
