"""The sizes that arrays are padded to, so that few shapes are ever compiled."""

import math

from knnscore_kernels.arrays import round_up

LANES = 32
"""The length of the vectors that the loops work on: two AVX-512 registers of float32."""

TILE = LANES * LANES

_LONGEST_SUM = 16
_CHEAP_TO_PAD = 1 << 18  # Values.
_SIZES_A_DOUBLING = 18


def bucket(size: int, least: int = 1) -> int:
    """Rounds a size up to a power of two."""
    return 1 << (max(size, least) - 1).bit_length()


def shared_size(rows: int, columns: int) -> int:
    """The rows that a table is padded to: a power of two if it is small, or up to 4% more."""
    if bucket(rows, TILE) * columns <= _CHEAP_TO_PAD:
        return bucket(rows, TILE)
    steps = math.ceil(math.log2(rows) * _SIZES_A_DOUBLING)
    return round_up(max(int(2 ** (steps / _SIZES_A_DOUBLING)), rows), 2 * LANES)


def grouping(count: int) -> tuple[int, int]:
    """Splits `count` terms evenly into (groups, size): XLA vectorizes only short sums well."""
    groups = -(-count // _LONGEST_SUM)
    return groups, -(-count // groups)
