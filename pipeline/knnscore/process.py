"""Settings for a process that exists only to run knnscore. A user's own program never gets them."""

import gc
import os

_ENVIRONMENT = {
    # A search has a thread for each core already, and the libraries' own would contend with them.
    "TF_NUM_INTRAOP_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # TensorFlow then looks for the old Keras, and skips loading the new. The kernel uses neither.
    "TF_USE_LEGACY_KERAS": "1",
}
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def configure_process() -> None:
    """Takes effect only before TensorFlow loads."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Imports make a million lasting objects, which the collector would scan again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
