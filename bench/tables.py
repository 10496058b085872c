"""Prints figures as the Markdown tables of docs/performance.md."""

import math


def figure(value: float) -> str:
    """A positive number to at least three significant digits, with no exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """The first column is for names, and the others are aligned as numbers."""
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 1))
    print("\n".join(lines) + "\n", flush=True)
