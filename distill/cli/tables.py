"""Tables for the terminal."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.cells import cell_len

if TYPE_CHECKING:
    from distill.policy.provenance import Score

SCORE_COLUMNS = ("bytes", "mean", "95% interval", "episodes", "failures")
_COLUMN_GAP = 2
_PIPE_WIDTH = 200


class _Column(NamedTuple):
    header: str
    cells: list[str]

    @property
    def width(self) -> int:
        return max(map(cell_len, (self.header, *self.cells)))

    @property
    def min_width(self) -> int:
        """The width of the longest word."""
        return max(map(cell_len, " ".join((self.header, *self.cells)).split()), default=0)


def _get_table_width(column_widths: Iterable[int]) -> int:
    return sum(width + _COLUMN_GAP for width in column_widths) - _COLUMN_GAP


def _fits_width(columns: list[_Column], max_width: int) -> bool:
    return _get_table_width(column.width for column in columns) <= max_width


def _split_columns(columns: list[_Column], max_width: int) -> list[list[_Column]]:
    """Split `columns` into tables within `max_width`. Each repeats the columns before the score."""
    key_count = next((i for i, c in enumerate(columns) if c.header in SCORE_COLUMNS), 1)
    tables = [columns[: key_count + 1]]
    for column in columns[key_count + 1 :]:
        if not _fits_width([*tables[-1], column], max_width):
            tables.append(columns[:key_count])
        tables[-1].append(column)
    return tables


def _print_columns(columns: list[_Column], max_width: int) -> None:
    """Print one table. Cells wrap at spaces if it exceeds `max_width`, and never inside a word."""
    from rich import box, console, table

    widths, min_widths = [c.width for c in columns], [c.min_width for c in columns]
    while _get_table_width(widths) > max_width and widths != min_widths:
        widths[max(range(len(widths)), key=lambda index: widths[index] - min_widths[index])] -= 1
    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, width in zip(columns, widths, strict=True):
        is_text = any(cell[:1].isalpha() for cell in column.cells)
        grid.add_column(column.header, justify="left" if is_text else "right", width=width)
    for row in zip(*(column.cells for column in columns), strict=True):
        grid.add_row(*row)
    console.Console(markup=False, emoji=False, width=2 * _get_table_width(widths) + 1).print(grid)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], *, optional: Sequence[str] = ()
) -> None:
    """Print a table within the terminal's width, with no word broken across lines.

    The `optional` columns are omitted, in that order, until it fits. If it is still too wide,
    the remaining columns continue in a further table.
    """
    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    max_width = shutil.get_terminal_size().columns if has_width else _PIPE_WIDTH
    cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
    visible = [_Column(name, [row[index] for row in cells]) for index, name in enumerate(headers)]
    for header in optional:
        if not _fits_width(visible, max_width):
            visible = [column for column in visible if column.header != header]
    for index, table in enumerate(_split_columns(visible, max_width)):
        if index:
            print()
        _print_columns(table, max_width)


def format_score_cells(byte_count: int | None, score: Score) -> list[Any]:
    mean, low, high = map(score.format, (score.mean, *score.ci))
    size = byte_count and f"{byte_count:,}"
    return [size, mean, f"{low} to {high}", score.episodes, score.failures]
