"""From columns to points: which rows are usable, which columns are features, and their scale."""
