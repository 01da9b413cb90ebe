"""Cells as people type them, turned into numbers, dates and categories. What could be read two ways is refused."""

import math
import re
import unicodedata
from collections import Counter
from datetime import date, datetime, timedelta

import pandas as pd

from hepascope.cohort.columns import listed, name_key
from hepascope.errors import InputError

# "None" is absent on purpose: it is a class (of vascular invasion, of fibrosis).
_MISSING = re.compile(
    r"[-–—./?]*|n[./]?a\.?|<na>|nan|nat|null|missing|unknown|not (reported|available|applicable)|未知|不详|缺失"
    r"|\[(not .*|unknown|discrepancy|completed|pending)\]|#(n/a|div/0!|value!|ref!|name\?|num!|null!)"
)
_PLUS_SIGNS = re.compile(r"\d?[+＋]+")
_MINUS_SIGN = re.compile(r"[-–—－]")
_SUMMARY_ROWS = frozenset({"total", "totals", "sum", "mean", "average", "median", "合计", "总计"})
_NUMBER_FORMS = {
    "point": (re.compile(r"[+-]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?(e[+-]?\d+)?"), str.maketrans("", "", ",")),
    "comma": (re.compile(r"[+-]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?(e[+-]?\d+)?"), str.maketrans(",", ".", ".")),
}
_PLAIN_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_DATE_ORDERS = {
    "day-first": ("%d %m %Y", "%d %m %y"),
    "month-first": ("%m %d %Y", "%m %d %y"),
    "year-first": ("%y %m %d",),
}
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def value_key(text: str) -> str:
    """Equal for two spellings of one value: `HCC ` and `hcc`, `1.0` and `1`."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".。")
    whole = re.fullmatch(r"(\d+)[.,]0+", folded)
    return whole[1] if whole else folded


def present(cells: pd.Series) -> pd.Series:
    """The cells that hold a value. A dash is none, except beside plus signs, where it is a negative test."""
    cells = cells.dropna()
    texts = cells.unique()
    missing = [text for text in texts if _MISSING.fullmatch(value_key(text))]
    if any(_PLUS_SIGNS.fullmatch(text) for text in texts):
        missing = [text for text in missing if not _MINUS_SIGN.fullmatch(text)]
    return cells[~cells.isin(missing)]


def present_ids(cells: pd.Series) -> pd.Series:
    """The cells of an id column that name somebody or something, unlike those in a row of units or totals."""
    cells = present(cells)
    return cells.loc[[name_key(text) not in _SUMMARY_ROWS for text in cells]]


def parse_categories(cells: pd.Series) -> pd.Series:
    """The cells that hold a value, each in the commonest spelling of that value."""
    cells = present(cells)
    counts = Counter(cells)
    spellings: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        key = value_key(text)
        spellings.setdefault(key, key if key.isdigit() else " ".join(text.split()))
    return cells.map({text: spellings[value_key(text)] for text in counts}).astype(object)


def is_number(text: str) -> bool:
    return bool(_number_readings(text))


def parse_numbers(cells: pd.Series, *, thousands: bool, decimal: str | None = None) -> pd.Series:
    """The cells that hold a value, as floats.

    `1,234` and `1.234` are fractions unless the quantity can run into the `thousands`. Then the column's other
    cells, or `decimal`, must show which mark is the decimal one.
    """
    cells = present(cells)
    readings = {text: _number_readings(text) for text in cells.unique()}
    if unreadable := [text for text, reading in readings.items() if not reading]:
        raise InputError(
            f"Column {cells.name!r} should hold numbers, but has {listed(unreadable)}. "
            "Correct those cells, or empty them if the value is not known."
        )
    marks = {decimal} if decimal else {mark for reading in readings.values() if len(reading) == 1 for mark in reading}
    doubtful = [text for text, reading in readings.items() if len(set(reading.values())) > 1]
    numbers = {text: min(reading.values(), key=abs) for text, reading in readings.items()}
    if doubtful and thousands:
        if len(marks) != 1:
            raise InputError(
                f"In column {cells.name!r}, {listed(doubtful)} could be thousands or fractions. "
                "Say which mark is the decimal one: --decimal point or --decimal comma."
            )
        (mark,) = marks
        numbers |= {text: readings[text][mark] for text in doubtful}
    return cells.map(numbers).astype(float)


def _number_readings(text: str) -> dict[str, float]:
    """The value of `text` under each decimal mark that can explain it."""
    compact = re.sub(r"(?<=\d)[ '’](?=\d{3}(?!\d))", "", value_key(text) if not text.isascii() else text.lower())
    compact = compact.replace("−", "-")
    readings = {}
    for mark, (form, to_python) in _NUMBER_FORMS.items():
        if len(compact) < 40 and form.fullmatch(compact) and re.match(r"[+-]?[.,]?\d", compact):
            readings[mark] = float(compact.translate(to_python))
    return {mark: number for mark, number in readings.items() if math.isfinite(number)}


def parse_dates(columns: list[pd.Series], order: str | None = None) -> list[pd.Series]:
    """Each column's cells that hold a value, as day numbers. One order of day and month must fit all the columns."""
    columns = [present(cells) for cells in columns]
    readings: dict[str, dict[str, date]] = {}
    for cells in columns:
        readings |= {text: _date_readings(text) for text in cells.unique()}
        if unreadable := [text for text in cells if not readings[text]]:
            raise InputError(
                f"Column {cells.name!r} should hold dates, but has {listed(unreadable)}. "
                "Write them as 2019-03-05, or empty the cells if the date is not known."
            )
    names = listed(cells.name for cells in columns)
    orders = [order] if order else list(_DATE_ORDERS)
    misfits = {each: [text for text, reading in readings.items() if each not in reading] for each in orders}
    fitting = [each for each in orders if not misfits[each]]
    if not fitting:
        examples = "; ".join(f"{listed(texts, 2)} cannot be {each}" for each, texts in misfits.items())
        raise InputError(f"The dates in {names} follow no single order: {examples}. Write them as 2019-03-05.")
    if doubtful := [text for text, reading in readings.items() if len({reading[each] for each in fitting}) > 1]:
        raise InputError(
            f"The dates in {names}, such as {listed(doubtful, 3)}, can be read in more than one way. "
            f"Give {' or '.join(f'--date-order {each}' for each in fitting)}."
        )
    _check_not_half_converted(readings, fitting[0], names)
    days = {text: reading[fitting[0]].toordinal() for text, reading in readings.items()}
    return [cells.map(days).astype(float) for cells in columns]


def _check_not_half_converted(readings: dict[str, dict[str, date]], order: str, names: str) -> None:
    """A spreadsheet set to the other order swaps day and month wherever it can, and leaves the rest as text."""
    converted = [text for text in readings if re.match(r"\d{4}", text)]
    typed = [text for text in readings if not re.match(r"\d{4}", text)]
    early = {text for text, reading in readings.items() if reading[order].day <= 12}
    if min(len(converted), len(typed)) >= 3 and early == set(converted):
        raise InputError(
            f"In {names}, dates up to the 12th ({listed(converted, 2)}) are written differently from later ones "
            f"({listed(typed, 2)}): a spreadsheet has probably swapped their day and month. Export the dates again "
            "from their source, as 2019-03-05."
        )


def _date_readings(text: str) -> dict[str, date]:
    """The date that `text` stands for under each order that can explain it."""
    bare = re.sub(r"[ t]\d{1,2}:\d\d.*", "", value_key(text))
    if re.fullmatch(r"[2-7]\d{4}(\.\d+)?", bare):
        return dict.fromkeys(_DATE_ORDERS, _SPREADSHEET_EPOCH + timedelta(days=int(bare[:5])))
    bare = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", bare)
    parts = " ".join(re.split(r"[-/., 年月日号]+", bare)).strip()
    if plain := _first_date(parts, _DATE_ORDERS["year-first"] if bare[2:3] == "年" else _PLAIN_DATE_FORMATS):
        return dict.fromkeys(_DATE_ORDERS, plain)
    return {order: day for order, formats in _DATE_ORDERS.items() if (day := _first_date(parts, formats))}


def _first_date(text: str, formats: tuple[str, ...]) -> date | None:
    for form in formats:
        try:
            day = datetime.strptime(text, form).date()
        except ValueError:
            continue
        if 1900 < day.year < 2100:
            return day
    return None
