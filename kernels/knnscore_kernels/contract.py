"""What a caller may ask of the kernel. Imports neither TensorFlow nor NumPy."""

from typing import Final, Literal

MetricName = Literal["l1", "l2", "cosine"]

MAX_K: Final = 1024
"""The most neighbours that one search returns for a query."""

MAX_CODE: Final = 1 << 20
"""The largest code of a category. float32 still tells any two such codes well apart."""

USUAL_K = 5
"""The k that a plan is made for, since an index is built before any k is known."""
