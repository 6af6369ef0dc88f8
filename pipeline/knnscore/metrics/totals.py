"""Everything that is counted about a set of query rows."""

from dataclasses import dataclass, field

from knnscore.metrics.classification import Confusion, Votes
from knnscore.metrics.drift import Drift
from knnscore.metrics.misses import Misses
from knnscore.metrics.regression import Coverage, Errors, Shapes
from knnscore.metrics.rejects import Rejects
from knnscore.metrics.slices import Slices
from knnscore.metrics.statistic import Statistic


@dataclass(frozen=True)
class Totals(Statistic):
    scored: int = 0
    exact_matches: int = 0
    self_excluded: int = 0
    unreadable_targets: int = 0
    rejects: Rejects = field(default_factory=Rejects)
    drift: Drift = field(default_factory=Drift)
    slices: dict[str, Slices] = field(default_factory=dict)
    misses: Misses = field(default_factory=Misses)
    # Regression fills these.
    errors: Errors = field(default_factory=Errors)
    coverage: Coverage = field(default_factory=Coverage)
    shapes: Shapes = field(default_factory=Shapes)
    # Classification fills these.
    confusion: Confusion = field(default_factory=Confusion)
    votes: Votes = field(default_factory=Votes)

    @property
    def read(self) -> int:
        return self.scored + self.rejects.count

    @property
    def labelled(self) -> int:
        return self.errors.count + self.confusion.count
