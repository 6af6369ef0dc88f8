"""Keeps searches working in a forked process.

TensorFlow's threads do not survive a fork, so a child that used them would hang or abort. Such a
child starts one fresh Python process, and has its compiled functions run there.
"""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from functools import cache
from typing import IO, Any, NamedTuple

_SERVE = "import sys; sys.path[:] = sys.argv[1:]; import knnscore_kernels.xla as xla; xla.serve()"

_lost_threads = False
_lock = threading.Lock()


class Call(NamedTuple):
    """What the helper is asked. `sent` has the tensors that it lacks, and `freed` can go."""

    request: Any
    keys: list[int]
    sent: dict[int, Any]
    freed: list[int]


class _Helper:
    """The fresh process. It keeps each tensor for as long as this one does, and ends with it."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the program to handle.
        )
        self._kept: dict[int, weakref.ref[Any]] = {}

    def call(self, request: Any, tensors: Sequence[Any]) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        freed = [key for key, tensor in self._kept.items() if tensor() is None]
        for key in freed:
            del self._kept[key]
        sent = {id(tensor): tensor.numpy() for tensor in tensors if id(tensor) not in self._kept}
        self._kept |= {id(tensor): weakref.ref(tensor) for tensor in tensors}
        send(Call(request, list(map(id, tensors)), sent, freed), self.process.stdin)
        return pickle.load(self.process.stdout)


_helper = cache(_Helper)


def lost_threads() -> bool:
    """Whether this process was forked from one in which TensorFlow had started."""
    return _lost_threads


def call_helper(request: Any, tensors: Sequence[Any]) -> Any:
    """The helper's answer. Each tensor is sent only the first time that it is used."""
    with _lock:
        helper = _helper()
        try:
            return helper.call(request, tensors)
        except BaseException as error:
            # It may be half-way through a message, so the next call starts another.
            _helper.cache_clear()
            helper.process.kill()
            helper.process.wait()
            if isinstance(error, OSError | EOFError):
                raise fork_error() from error
            raise


def send(message: Any, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def fork_error() -> RuntimeError:
    return RuntimeError(
        "This process was forked after TensorFlow had started, and cannot search. "
        'Start it with multiprocessing.get_context("spawn") instead.'
    )


def _after_fork() -> None:
    global _lost_threads, _lock
    eager = sys.modules.get("tensorflow.python.eager.context")
    _lost_threads = bool(getattr(getattr(eager, "_context", None), "_initialized", False))
    _lock = threading.Lock()
    _helper.cache_clear()


def watch() -> None:
    os.register_at_fork(after_in_child=_after_fork)
