"""The reference as a side input, and what each worker process builds from it."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Generic, TypeVar

import apache_beam as beam
from apache_beam.utils.shared import Shared

from knnscore.errors import counted
from knnscore.steps.broadcast import Chunk, Fitted, Header, put_together, take_apart

_log = logging.getLogger(__name__)

Built = TypeVar("Built")


def broadcast(
    sources: beam.PCollection, fit: Callable[[Any], tuple[Fitted, Any]], views: int
) -> tuple[list[Any], beam.PCollection]:
    """Fits on the one element. Gives a `PerProcess` its side inputs, and what else `fit` gave."""
    tags = [f"chunks{index}" for index in range(views)]

    def fit_and_send(element: Any) -> Iterator[Any]:
        fitted, rest = fit(element)
        header, chunks = take_apart(fitted)
        yield header
        yield beam.pvalue.TaggedOutput("rest", rest)
        for index, chunk in enumerate(chunks):
            yield beam.pvalue.TaggedOutput(tags[index % views], chunk)

    parts = sources | "FitReference" >> beam.FlatMap(fit_and_send).with_outputs(
        "rest", *tags, main="header"
    )
    return [
        beam.pvalue.AsSingleton(parts.header),
        *(beam.pvalue.AsIter(parts[tag]) for tag in tags),
    ], parts.rest


class PerProcess(Generic[Built]):
    """Builds on the side inputs when first asked, once for all the threads of a process."""

    def __init__(self, build: Callable[[Fitted], Built]) -> None:
        self._build = build
        self._shared, self._tag = Shared(), uuid.uuid4().hex
        self._built: Built | None = None

    def get(self, header: Header, views: Iterable[Iterable[Chunk]]) -> Built:
        def build() -> Built:
            _log.info("Indexing %s", counted(header.fits[0].rows, "reference row"))
            return self._build(put_together(header, chain.from_iterable(views)))

        # Beam keeps a shared object alive only until another is acquired, so it is held here.
        self._built = self._built or self._shared.acquire(build, tag=self._tag)
        return self._built
