"""What users wait for: whole processes, from input files to published output."""
