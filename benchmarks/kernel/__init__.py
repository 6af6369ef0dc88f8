"""The search kernel, timed beside other exact searches."""
