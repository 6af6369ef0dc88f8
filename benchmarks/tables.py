"""Markdown tables, printed a row at a time so that a long run shows its progress."""


def print_header(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row("---", *["---:"] * (len(columns) - 1))


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def rate(per_second: float) -> str:
    """A rate to three significant figures, which is all that a timing is worth."""
    return f"{float(f'{per_second:.3g}'):,.0f}"
