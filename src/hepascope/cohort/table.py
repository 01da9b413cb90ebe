"""Tables on disk: CSV, TSV and Excel files read as text, and CSV files that are safe to open in a spreadsheet."""

import csv
import io
import re
import statistics
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Set
from contextlib import closing
from pathlib import Path

import pandas as pd

from hepascope.cohort.columns import ID_NAMES, name_key
from hepascope.cohort.workbook import Rows, WorkbookError, visible_sheets
from hepascope.errors import InputError
from hepascope.store.atomic import replacing

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
MAX_BYTES = 200_000_000
MAX_CELLS = 20_000_000
MAX_ROWS = 1_000_000
MAX_COLUMNS = 16_384
MAX_WORKBOOK_MEMORY_BYTES = 2_000_000_000

_HEADER_SEARCH_ROWS = 40
_FORMULA = re.compile(r"['\s]*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
_REMARK = re.compile(r"```|~~~|[#*]+ |sep=")  # a pasted code fence, a comment, a footnote or Excel's separator line


def read_table(path: Path | str, encoding: str = "utf-8-sig", expected: str | None = None) -> pd.DataFrame:
    """A table's cells as stripped text, with "" for an empty cell. Titles, empty rows and unnamed empty columns go.

    The header is known by a column of ids, or by the `expected` column. `attrs["sheet"]` names a workbook's sheet.
    """
    marks = ID_NAMES | {name_key(expected)} if expected else ID_NAMES
    sheet, rows = _sheet_and_rows(Path(path), encoding, marks)
    if not rows:
        raise InputError(f"{path} is empty. Export the table again.")
    start = _header_position(rows, marks)
    header, body = rows[start], rows[start + 1 :]
    if len(body) > 1 and any(cell.startswith("CDE_ID:") for cell in body[1]):
        body = body[2:]  # a BCR biotab file has two more header lines
    _check_row_lengths(path, header, body)
    width = len(header)
    _check_size(path, len(body), width)
    cells = [(row + [""] * (width - len(row)))[:width] for row in body if row != header]
    table = pd.DataFrame(cells, columns=_distinct_names(header), dtype=object)
    table.attrs["sheet"] = sheet
    return table.loc[:, [bool(name) or any(row[i] for row in cells) for i, name in enumerate(header)]]


def read_rows(path: Path | str, encoding: str = "utf-8-sig") -> Rows:
    """Every row of a file that holds something, with no notion of a header."""
    return _sheet_and_rows(Path(path), encoding, ID_NAMES)[1]


def write_table(frame: pd.DataFrame, path: Path | str, encoding: str = "utf-8") -> None:
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(csv_bytes(frame, encoding))


def csv_bytes(frame: pd.DataFrame, encoding: str) -> bytes:
    """A CSV without the index. Text that a spreadsheet would run gets a leading apostrophe."""
    guarded = frame.copy()
    for column in frame.columns:
        if not pd.api.types.is_numeric_dtype(frame[column]):
            guarded[column] = pd.Series([_as_text(cell) for cell in frame[column]], index=frame.index, dtype=object)
    text = guarded.rename(columns=_as_text).to_csv(index=False, lineterminator="\n")
    return text.encode(encoding, "backslashreplace")  # file names can hold stray bytes


def _sheet_and_rows(path: Path, encoding: str, marks: Set[str]) -> tuple[str, Rows]:
    if not path.is_file():
        raise InputError(f"There is no table at {path}. Give the path of a CSV, TSV or Excel file.")
    try:
        _check_bytes(path, path.stat().st_size)
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _workbook_rows(path, marks)
        return "", _text_rows(path, encoding)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = re.sub(r"\r\n?", "\n", cell)
    return f"'{text}" if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def _cleaned(rows: Iterable[list[str]]) -> Rows:
    """The rows that hold more than a remark."""
    cleaned = ([_clean(cell) for cell in row] for row in rows)
    return [row for row in cleaned if any(row[1:]) or (any(row) and not _REMARK.match(row[0]))]


def _clean(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", re.sub("[\ufeff\u200b]", "", text))
    text = text.strip()
    if text[:2] == '="' and text[-1] == '"':  # how exports keep a spreadsheet from dropping leading zeros
        return text[2:-1].strip()
    return text[1:].strip() if text[:1] == "'" and _FORMULA.match(text) else text


def _text_rows(path: Path, encoding: str) -> Rows:
    from clevercsv import Sniffer

    try:
        text = path.read_text(encoding=encoding)
    except LookupError as error:
        raise InputError(f"--table-encoding {encoding!r} is not known. Try gbk, cp1252 or utf-16.") from error
    except UnicodeError as error:
        raise _not_text(path, encoding) from error
    if "\0" in text:
        raise _not_text(path, encoding)
    # The sniffer sees only the outline of the first rows: some cell contents take its patterns minutes.
    sample = "\n".join(text[:32_768].split("\n")[:_HEADER_SEARCH_ROWS])
    outline = re.sub(r'[^,;\t"\n]+', lambda cell: "0" if cell[0].isdigit() else "a", sample)
    dialect = Sniffer().sniff(outline, delimiters=[",", ";", "\t"])
    delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
    _check_size(path, text.count("\n"), 1)
    if text.count(delimiter) > MAX_CELLS:
        raise _too_large(path)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return _cleaned(reader)
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be parsed at line {reader.line_num} ({error}). Look for a stray quotation mark at or "
            "above that line, or save the table from a spreadsheet as CSV or Excel."
        ) from error


def _not_text(path: Path, encoding: str) -> InputError:
    return InputError(
        f"{path} is not {encoding.removesuffix('-sig')} text. Save it as 'CSV UTF-8' or as an Excel workbook, or name "
        "its encoding: --table-encoding gbk (Chinese Windows), cp1252 (Western Windows) or utf-16 ('Unicode Text')."
    )


def _workbook_rows(path: Path, marks: Set[str]) -> tuple[str, Rows]:
    """The first visible sheet with a marked header, or else the first that holds anything."""
    first: tuple[str, Rows] | None = None
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_bytes(path, sum(member.file_size for member in archive.infolist()))
        with closing(visible_sheets(path, MAX_WORKBOOK_MEMORY_BYTES)) as sheets:
            for name, cells in sheets:
                if rows := _cleaned(cells):
                    _check_size(path, len(rows), len(rows[0]))
                    if len(header := rows[_header_position(rows, marks)]) > 1 and _is_marked(header, marks):
                        return name, rows
                    first = first or (name, rows)
    except MemoryError:
        raise _too_large(path) from None
    except (WorkbookError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be opened as a workbook ({error}). Remove any password and any stray cells far from the "
            "table, and save it again as .xlsx or CSV."
        ) from error
    return first or ("", [])


def _is_marked(row: list[str], marks: Set[str]) -> bool:
    return any(name_key(cell) in marks for cell in row)


def _header_position(rows: Rows, marks: Set[str]) -> int:
    """The fullest row that holds one of the names in `marks`, or else the first that is as full as most."""
    # pandas and R leave the column of row numbers without a name.
    filled = [
        sum(map(bool, row)) + (not row[0] and all(row[1:]) and len(row) > 2) for row in rows[:_HEADER_SEARCH_ROWS]
    ]
    named = [i for i, count in enumerate(filled) if count > max(filled) / 2 and _is_marked(rows[i], marks)]
    if named:
        return max(named, key=lambda i: (not rows[i][0].startswith("#"), filled[i]))
    return next(i for i, count in enumerate(filled) if count >= statistics.median_low(filled))


def _distinct_names(header: list[str]) -> list[str]:
    """Repeated names all get their position, so that none of them is taken for the column of that name."""
    header = [" ".join(name.split()) for name in header]
    counts = Counter(map(name_key, header))
    return [
        (name if counts[name_key(name)] == 1 else f"{name} (column {number})") if name else f"column {number}"
        for number, name in enumerate(header, 1)
    ]


def _check_row_lengths(path: Path | str, header: list[str], body: Rows) -> None:
    """An unquoted separator inside a cell would shift the rest of its row into the wrong columns."""
    uniform = len({len(row) for row in body}) == 1
    for row in body:
        if len(row) > len(header) and (any(row[len(header) :]) or not uniform):
            raise InputError(
                f"In {path} the row that begins {' | '.join(row)[:80]!r} has {len(row)} cells, but the header "
                f"{' | '.join(header)[:80]!r} has {len(header)}. Put quotes around cells that hold the separator "
                "(such as a decimal comma), or name every column."
            )


def _check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise _too_large(path)


def _check_size(path: Path | str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise _too_large(path)


def _too_large(path: Path | str) -> InputError:
    return InputError(
        f"{path} is past the limit for a table: {MAX_BYTES // 10**6} MB unpacked, {MAX_ROWS:,} rows, "
        f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Keep only the rows and columns that the study needs, "
        "and delete stray cells far from them."
    )
