"""The parts of the kernel that need TensorFlow. Importing them from here loads it quietly."""

import knnscore_kernels.xla  # noqa: F401 - first, since it loads TensorFlow
from knnscore_kernels.plain import Plain
from knnscore_kernels.sweep import Sweep, find_accelerator
from knnscore_kernels.tree import Tree

__all__ = ["Plain", "Sweep", "Tree", "find_accelerator"]
