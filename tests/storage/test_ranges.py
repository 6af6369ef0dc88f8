import os
import random

import pytest

from knnscore.storage import ranges, store
from knnscore.storage.ranges import RangedFile

CONTENT = random.Random(0).randbytes(20_000)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in (ranges, store):
        monkeypatch.setattr(module, "PIECE_BYTES", 100)


def fetch(start, stop):
    return CONTENT[start:stop]


@pytest.mark.parametrize("seed", range(20))
def test_any_read_gives_the_right_bytes_whatever_is_read_ahead(seed):
    draw = random.Random(seed)
    starts = [draw.sample(range(-50, 21_000), 5) for _ in range(8)]
    ahead = [[range(one, one + draw.randrange(900)) for one in stage] for stage in starts]
    with RangedFile(fetch, len(CONTENT), ahead) as file:
        for start in sorted(draw.sample(range(21_000), 50)) + draw.sample(range(21_000), 50):
            size = draw.randrange(700)
            file.seek(start)
            assert file.read(size) == CONTENT[start : start + size]


def test_reading_straight_through_reuses_its_temporary_space():
    with RangedFile(fetch, len(CONTENT), store.in_order(0, len(CONTENT))) as file:
        assert file.read() == CONTENT
        assert os.fstat(file._spool.fileno()).st_size <= 34 * 100
