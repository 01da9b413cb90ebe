"""A table in words, for both the page and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

Cell = tuple[str, ...]  # its lines; all but the first are shown fainter


@dataclass(frozen=True)
class Grid:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    is_folded: bool = False  # the page shows it on request, and the terminal never

    def lines(self) -> list[str]:
        rows = [self.header, *(line for row in self.rows for line in zip_longest(*row, fillvalue=""))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligned = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
        return [self.caption, *aligned, *filter(None, [self.note])]
