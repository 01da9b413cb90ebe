"""A table of slide paths, given in place of a folder."""

import itertools
import os
import unicodedata
from pathlib import Path

import pandas as pd

from hepascope.cohort import columns
from hepascope.cohort.columns import known_column, listed
from hepascope.cohort.table import csv_bytes, read_table, write_table
from hepascope.cohort.values import parse_categories, parse_numbers, present, present_ids
from hepascope.errors import InputError
from hepascope.settings import typed_path

TO_EDIT = "slides-to-match"


def read_slide_table(path: Path | str, encoding: str = "utf-8-sig") -> pd.DataFrame:
    """A row per file: `path` (an absolute Path), `name`, `patient`, `mpp` and `site`; None or NaN where not given."""
    table = read_table(path, encoding)
    slide = known_column(table, ("path", "filepath", "slidepath", *columns.SLIDE, "file"))
    if not slide:
        raise InputError(
            f"{path} has no 'slide' column with the path of each slide. Its columns are {listed(table.columns, 30)}."
        )
    table = table.loc[present_ids(table[slide]).index]
    if table.empty:
        raise InputError(f"{path} lists no slides in its column {slide!r}.")

    def cells(*keys: str) -> pd.Series:
        column = known_column(table, keys)
        return table[column] if column else pd.Series(dtype=object)

    def aligned(values: pd.Series) -> pd.Series:
        return pd.Series([values.get(row) for row in table.index], index=table.index, dtype=object)

    mpp = parse_numbers(cells("mpp", "slidempp", "mppμmpx", "mppumpx", "micronsperpixel"), thousands=False)
    if (mpp <= 0).any():
        raise InputError(f"In {path}, 'mpp' must be above 0 microns per pixel or empty, not {listed(mpp[mpp <= 0])}.")
    folder = Path(path).absolute().parent
    slides = pd.DataFrame(
        {
            "path": aligned(table[slide].map(lambda text: _absolute(text, folder))),
            "name": aligned(present(cells("name"))),
            "patient": aligned(present(cells(*columns.PATIENT))),
            "mpp": mpp.reindex(table.index),
            "site": aligned(parse_categories(cells(*columns.SITE))),
        }
    ).drop_duplicates(ignore_index=True)
    for column, what in (("path", "file"), ("name", "name")):
        values = slides[column].dropna()
        if len(repeated := values[values.duplicated()]):
            raise InputError(f"{path} gives the {what} {listed(repeated)} in rows that differ. Keep one row for each.")
    if unusable := [name for name in slides["name"].dropna() if set(name) & set('/\\:*?"<>|\n') or name[0] == "."]:
        raise InputError(f"In {path}, a slide's name must be fit for a file name, unlike {listed(unusable)}.")
    return slides


def write_slide_table(slides: pd.DataFrame, folder: Path, encoding: str) -> Path:
    """Write a table for the user to edit, under a name that no file with other content has."""
    paths = (folder / f"{TO_EDIT}{f'-{number}' if number > 1 else ''}.csv" for number in itertools.count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == csv_bytes(slides, encoding))
    write_table(slides, path, encoding)
    return path


def _absolute(text: str, folder: Path) -> Path:
    """Links are not followed, since a link's own name is the slide's id. Windows' backslashes are understood."""
    path = folder / typed_path(text.replace("\\", "/"))
    as_on_a_mac = Path(unicodedata.normalize("NFD", str(path)))  # its accents are characters of their own
    return next(filter(os.path.exists, (path, as_on_a_mac)), path)
