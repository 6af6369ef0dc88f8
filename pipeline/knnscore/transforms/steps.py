"""Ways to put a plain function in a pipeline, and a value that a process builds only once."""

import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, Generic, TypeVar

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.shared import Shared

from knnscore.steps.context import StepContext

Built = TypeVar("Built")


class Step(beam.DoFn):
    """Calls a function on each element and its side inputs. With `many`, it yields each result."""

    def __init__(
        self, work: Callable[..., Any], context: StepContext, *, many: bool = False
    ) -> None:
        self._work, self._context, self._many = work, context, many

    def setup(self) -> None:
        self._context.set_up_worker()

    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        yield from self._call(element, *side_inputs)

    def _call(self, *arguments: Any) -> list[Any]:
        with self._context.working():
            self._context.check_current()
            result = self._work(*arguments)
            return list(result) if self._many else [result]

    def infer_output_type(self, input_type: Any) -> Any:
        """Beam would otherwise spend longer on guessing it than a small job takes."""
        return Any


class ThreadedStep(Step):
    """Works on several elements at once, since a runner may give a whole machine to one thread.

    `at_once` is asked on the worker, and also bounds all such steps of that process together.
    """

    def __init__(
        self, work: Callable[..., Any], context: StepContext, at_once: Callable[[], int]
    ) -> None:
        super().__init__(work, context)
        self._at_once = at_once

    def start_bundle(self) -> None:
        with self._context.working():
            self._threads = self._at_once()
        self._pool = ThreadPoolExecutor(self._threads)
        self._running: deque[Future[list[Any]]] = deque()

    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        self._running.append(self._pool.submit(self._in_turn, element, *side_inputs))
        yield from self._wait(leave=self._threads)

    def finish_bundle(self) -> Iterator[Any]:
        with self._pool:
            results = self._wait(leave=0)
        yield from map(GlobalWindows.windowed_value, results)

    def _in_turn(self, *arguments: Any) -> list[Any]:
        with _turns(self._threads, os.getpid()):
            return self._call(*arguments)

    def _wait(self, leave: int) -> list[Any]:
        try:
            ended = [self._running.popleft().result() for _ in range(len(self._running) - leave)]
        except BaseException:
            # A failed bundle leaves no thread behind that still writes.
            self._pool.shutdown(cancel_futures=True)
            raise
        return [result for results in ended for result in results]


def add_up(zero: Any, context: StepContext) -> beam.CombineGlobally:
    def total(values: Iterable[Any]) -> Any:
        with context.working():
            return sum(values, zero)

    return beam.CombineGlobally(total)


@cache
def _turns(count: int, process: int) -> threading.Semaphore:
    return threading.BoundedSemaphore(count)


class PerProcess(Generic[Built]):
    """A value that is built when first asked for, once for all the threads of a process."""

    def __init__(self) -> None:
        self._shared, self._tag = Shared(), uuid.uuid4().hex
        self._built: Built | None = None

    def get(self, build: Callable[[], Built]) -> Built:
        # Beam keeps a shared object alive only until another is acquired, so it is held here.
        self._built = self._built or self._shared.acquire(build, tag=self._tag)
        return self._built
