"""Finds input files and reads them, or tables in memory, as batches of Arrow columns."""
