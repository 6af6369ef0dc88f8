"""Statistics as values that add exactly, so that any split of the rows gives one total."""
