"""What a fit is asked to do, and its two passes over the splits.

    splits -> count -> add up -> draft encoder
    splits -> encode -> pieces -> survey -> tasks -> build -> shards -> assemble -> model

`survey.py`, `sharding.py` and `indexing.py` have the later steps. Each is a plain function of plain
data, so that one process may take them in turn, or a cluster's workers at once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from knnscore.encoding.encoder import Encoder
from knnscore.encoding.inference import Questions, TableCounts, draft_encoder, extended_encoder
from knnscore.encoding.roles import assign_roles, require
from knnscore.job import Settings
from knnscore.readers.source import Source, one_of_each_schema
from knnscore.reference.earlier import EarlierModel
from knnscore.reference.fitted import FittedModel
from knnscore.reference.profile import ReferenceFile
from knnscore.reference.reading import SplitEncoder
from knnscore.storage.workspace import Workspace


@dataclass(frozen=True)
class Fitting:
    """`files` are all of the reference's, in order, even those that an `earlier` model supplies."""

    settings: Settings
    questions: Questions
    files: tuple[ReferenceFile, ...]
    earlier: EarlierModel | None = None
    workspace: Workspace = field(default_factory=Workspace)

    @classmethod
    def of(
        cls,
        sources: Sequence[Source],
        settings: Settings,
        versions: Mapping[str, str] | None = None,
        earlier: FittedModel | None = None,
    ) -> "Fitting":
        """Raises JobError for what the sources' headers show. `versions` are by source name."""
        files = tuple(
            ReferenceFile(one.name, (versions or {}).get(one.name, "")) for one in sources
        )
        if earlier is None:
            roles = assign_roles(sources, settings)
            if settings.exclude_self and settings.id:
                require(sources[0], {settings.id: "--id names, and --exclude-self needs"})
            return cls(settings, Questions.about(sources, roles, settings), files)
        encoder = earlier.encoder
        names = [name for name in encoder.roles.of_reference if name != encoder.roles.id]
        names += [encoder.roles.id] if encoder.roles.id and encoder.id_type is not None else []
        for source in one_of_each_schema(sources):
            require(source, dict.fromkeys(names, "the earlier model uses"))
        questions = Questions.about_more_rows(sources, encoder, settings)
        return cls(settings, questions, files, EarlierModel.beside(earlier, files))

    def to_read(self, sources: Sequence[Source]) -> list[Source]:
        """Those of the reference's sources whose rows no earlier model supplies."""
        return [one for one in sources if not (self.earlier and one.name in self.earlier.kept)]

    def draft(self, counts: TableCounts) -> Encoder:
        """The encoder that the rows are read with, from the counts of all splits."""
        if self.earlier:
            encoder = extended_encoder(self.earlier.model.encoder, self.questions, counts)
        else:
            encoder = draft_encoder(self.questions, counts)
        encoder.check_types(self.questions.stored)
        return encoder

    def split_encoder(self, draft: Encoder) -> SplitEncoder:
        return SplitEncoder(draft, self.settings, self._file_numbers, self.workspace)

    @cached_property
    def _file_numbers(self) -> dict[str, int]:
        return {file.name: number for number, file in enumerate(self.files)}
