"""`python -m knnscore`."""

from knnscore.cli import program

raise SystemExit(program())
