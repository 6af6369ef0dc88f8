"""What a reference's rows stand for, where they are kept unscaled. Imports no TensorFlow."""

from typing import NamedTuple

from knnscore_kernels.arrays import Floats


class Scaling(NamedTuple):
    """A row stands for `(float64(row) - offset) / spread * weight`. Each part is [D]."""

    offset: Floats
    spread: Floats
    weight: Floats

    def apply(self, rows: Floats) -> None:
        """Scales [N, D] rows in place."""
        rows -= self.offset
        rows /= self.spread
        rows *= self.weight
