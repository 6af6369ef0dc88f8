"""Benchmarks of knnscore. `python -m benchmarks --help` lists them."""
