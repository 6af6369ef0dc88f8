"""The stated limits. Input past one is refused at once, instead of ending in a memory kill."""

MAX_COLUMNS = 50_000
MAX_RECORD_BYTES = 16 << 20
MAX_CLASSES = 100_000
MAX_CATEGORIES = 1_000_000

# Squares of values this large, summed over every column or over a batch, still fit a float64.
MAX_MAGNITUDE = 1e150
