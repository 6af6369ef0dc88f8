"""From columns to points: each column's role and kind, which rows are usable, and the scaling."""
