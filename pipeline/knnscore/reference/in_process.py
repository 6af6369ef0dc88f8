"""Takes the steps of a fit one after another in this process, for tables in memory and samples."""

from collections.abc import Sequence

from knnscore.encoding.encoder import Encoder
from knnscore.encoding.inference import TableCounts
from knnscore.readers.source import Source
from knnscore.readers.splits import PartId, Split
from knnscore.reference.fit import Fitting
from knnscore.reference.reading import EncodedSplit, count_split


def read_here(
    fitting: Fitting, sources: Sequence[Source]
) -> tuple[Fitting, Encoder, TableCounts, list[tuple[Split, EncodedSplit]]]:
    """All that `survey_reference` takes."""
    split = Split(PartId(0, 0, 1), tuple(fitting.to_read(sources)))
    counts = count_split(split, fitting.questions)
    draft = fitting.draft(counts)
    return fitting, draft, counts, [(split, fitting.split_encoder(draft).encode(split))]
