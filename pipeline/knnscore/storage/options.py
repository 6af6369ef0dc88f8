"""How one job reaches its object store: Beam's `s3_*` options, which may hold credentials.

They hold inside a `using` block, and only for the thread that entered it, so jobs in one process
never see each other's. Whatever hands work to another thread hands them on with it.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar

Result = TypeVar("Result")
StoreOptions = tuple[tuple[str, Any], ...]

_in_use: ContextVar[StoreOptions] = ContextVar("store_options", default=())


def store_options(beam_options: Mapping[str, Any]) -> StoreOptions:
    """Those of Beam's options that say how to reach an object store."""
    given = ((key, value) for key, value in beam_options.items() if value is not None)
    return tuple(sorted((key, value) for key, value in given if key.startswith("s3_")))


def options_in_use() -> StoreOptions:
    return _in_use.get()


@contextmanager
def using(options: StoreOptions) -> Iterator[None]:
    token = _in_use.set(options)
    try:
        yield
    finally:
        _in_use.reset(token)


class JobThreads(ThreadPoolExecutor):
    """A pool whose threads reach stores as the thread that gives them the work does."""

    def submit(self, work: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return super().submit(copy_context().run, partial(work, *args, **kwargs))
