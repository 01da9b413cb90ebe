"""A workbook's sheets as text, read by this file run as a process of its own.

A workbook of a few kilobytes can ask for terabytes (one stray cell in the far corner, one long text in a million
cells), and calamine then aborts whichever process it runs in. To start quickly, this file imports none of ours.
"""

import datetime
import json
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import psutil
from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

Rows = list[list[str]]


class WorkbookError(Exception):
    """The file is no workbook, is damaged or has a password."""


def visible_sheets(path: Path, max_memory_bytes: int) -> Generator[tuple[str, Rows]]:
    """Each sheet's name, and its rows that hold something. Raises MemoryError past `max_memory_bytes`."""
    command = [sys.executable, "-P", __file__, str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as reader:
        threading.Thread(target=_kill_above, args=(psutil.Process(reader.pid), max_memory_bytes), daemon=True).start()
        try:
            for line in reader.stdout or ():
                if not line.endswith(b"\n"):
                    break
                if "error" in (sheet := json.loads(line)):
                    raise WorkbookError(sheet["error"])
                yield sheet["name"], sheet["rows"]
            if reader.wait():
                raise MemoryError
        finally:
            reader.kill()


def _kill_above(process: psutil.Process, max_memory_bytes: int) -> None:
    with suppress(psutil.Error):
        while process.memory_info().rss < max_memory_bytes:
            time.sleep(0.01)
        process.kill()


def _print_sheets(path: Path) -> None:
    merges = path.suffix.lower() != ".ods"  # calamine knows no merged cells there
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for each in workbook.sheets_metadata:
                if each.visible == SheetVisibleEnum.Visible:
                    rows = _rows(workbook.get_sheet_by_name(each.name, load_merged_cells=merges), merges)
                    print(json.dumps({"name": each.name, "rows": rows}), flush=True)
    except MemoryError:
        raise
    except BaseException as error:  # a panic in calamine is no Exception
        print(json.dumps({"error": str(error)}))


def _rows(sheet: CalamineSheet, merges: bool) -> Rows:
    if sheet.start is None:
        return []
    rows = sheet.to_python()
    first_row, first_column = sheet.start
    # A cell merged downwards, such as one patient beside several slides, holds for each of its rows.
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges or []) if merges else []:
        if 0 <= top - first_row < len(rows) and 0 <= (column := left - first_column) < sheet.width:
            for row in rows[top - first_row : bottom - first_row + 1]:
                row[column] = rows[top - first_row][column]
    return [[_text(cell) for cell in row] for row in rows if row.count("") < len(row)]


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell.date() if isinstance(cell, datetime.datetime) else cell)


if __name__ == "__main__":
    _print_sheets(Path(sys.argv[1]))
