"""Scoring a reference's own rows, each without its own help: to calibrate, evaluate and tune."""
