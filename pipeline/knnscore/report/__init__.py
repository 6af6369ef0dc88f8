"""`report.html`: one page that opens offline, drawn from a run's aggregates alone."""
