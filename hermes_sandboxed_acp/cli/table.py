"""Prints rows in columns, under a heading."""

from collections.abc import Iterable, Sequence

import click

from ..report import escaping


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A cell may hold a folder's name, and so terminal escape codes."""
    table = [[name.upper() for name in columns]]
    table += [[escaping.line(cell) or "-" for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
