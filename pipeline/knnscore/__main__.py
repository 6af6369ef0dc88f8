"""`python -m knnscore`."""

from knnscore.cli import main

raise SystemExit(main())
