"""Results as Markdown, ready for docs/benchmarks.md."""

from collections.abc import Iterable, Sequence


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    for row in (columns, ["---"] * len(columns), *rows):
        print("| " + " | ".join([*row, *[""] * (len(columns) - len(row))]) + " |", flush=True)
