"""Who may be a neighbour: `--match`, `--before` and `--exclude-self`.

Sorted by their match values and then by time, the rows that a query may use lie side by side.
So each reference row gets its rank in that order, and each query a range of ranks.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from knnscore.features.screen import Screen
from knnscore.job import Settings
from knnscore.model.survey import Survey
from knnscore.values.labels import identities, label_text

if TYPE_CHECKING:
    import pandas as pd

Integers = NDArray[np.int64]

_TIME, _SELF = "rule:time", "rule:self"


def read_rules(screen: Screen, survey: Survey, settings: Settings) -> dict[str, pa.Array]:
    """The columns that the rules go by. A row with a gap in one is rejected, never imputed."""
    columns = {f"rule:match:{column.name}": column for column in survey.match}
    if survey.before:
        columns[_TIME] = survey.before
    read = {
        key: pa.array(column.read(screen, gaps_allowed=False)[:, 0])
        for key, column in columns.items()
    }
    if settings.exclude_self and (name := survey.roles.id):
        read[_SELF] = identities(label_text(screen.rows.table[name]))
        screen.reject_missing(read[_SELF].is_null(), name)
    return read


@dataclass(frozen=True)
class Allowed:
    """What some queries may use: rows of a rank `within` [low, high), and not of their `own` id."""

    within: Integers | None = None
    own: Integers | None = None

    def without(self, rows: Integers) -> "Allowed":
        """For queries that are these rows of the reference. An id covers its own row already."""
        return Allowed(self.within, rows if self.own is None else self.own)

    def of(self, queries: Integers) -> "Allowed":
        return Allowed(*(None if one is None else one[queries] for one in (self.within, self.own)))


class Rules:
    """The reference's side of the rules. `ranks`, `groups` and `owners` are by row."""

    def __init__(self, reference: pa.Table) -> None:
        names = reference.column_names
        self._match = [name for name in names if name.startswith("rule:match:")]
        self._groups = _Numbering(reference.select(self._match)) if self._match else None
        self._ids = _Numbering(reference.select([_SELF])) if _SELF in names else None
        self._times = np.unique(reference[_TIME].to_numpy()) if _TIME in names else np.zeros(1)
        self.owners = self._ids.of(reference) if self._ids else None
        self.groups = self._groups.of(reference) if self._groups else None
        self.ranks: Integers | None = None
        if self._match or _TIME in names:
            self._keys, self.ranks = np.unique(
                self._bounds(reference)[1] - (_TIME not in names), return_inverse=True
            )

    def allowed(self, queries: pa.Table) -> Allowed:
        """For a table with the columns of `read_rules`."""
        within = None
        if self.ranks is not None:
            within = np.searchsorted(self._keys, np.stack(self._bounds(queries), axis=1))
        return Allowed(within, self._ids.of(queries) if self._ids else None)

    def _bounds(self, table: pa.Table) -> tuple[Integers, Integers]:
        """The first key of each row's group, and the key before which its neighbours lie."""
        groups = self._groups.of(table) if self._groups else np.zeros(table.num_rows, np.int64)
        first = groups * (len(self._times) + 1)
        if _TIME not in table.column_names:
            return first, first + 1
        return first, first + np.searchsorted(self._times, table[_TIME].to_numpy())


class _Numbering:
    """Numbers the different rows of some columns from 0. A row that is not among them is -1."""

    def __init__(self, table: pa.Table) -> None:
        self._names = table.column_names
        self._known = self._keys(table).unique()
        # pandas builds its hash table on first use, which threads must not do together.
        self._known.get_indexer(self._known[:1])

    def of(self, table: pa.Table) -> Integers:
        return np.asarray(self._known.get_indexer(self._keys(table)), np.int64)

    def _keys(self, table: pa.Table) -> "pd.Index":
        import pandas as pd

        columns = [table[name].to_numpy() for name in self._names]
        if len(columns) > 1:
            return pd.MultiIndex.from_arrays(columns)
        return pd.Index(columns[0], dtype=columns[0].dtype)
