"""Teaching from the page. The classifier is the one that `hepascope teach` would make from the same files.

Only mapping every slide and pooling its tiles, which takes seconds a slide, is left to the next run.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from hepascope.cohort.columns import listed
from hepascope.cohort.table import read_table, write_table
from hepascope.errors import InputError
from hepascope.explain.hotspots import peaks
from hepascope.steps.stored import StoredStudy
from hepascope.steps.tissue import NAMES, choose, latest_patterns, sheet_file
from hepascope.steps.tumour import Outlines
from hepascope.tissue.classes import CLASSES, COLOURS, tissue_class
from hepascope.tissue.teaching import write_names_template
from hepascope.viewer.cohort import patient_of_slide
from hepascope.viewer.outlines import outlined_areas, outlines_folder
from hepascope.viewer.session import Shown

_DOUBTS = 6


def teaching_state(stored: StoredStudy) -> dict[str, Any]:
    return {
        "classes": [{"name": name, "colour": COLOURS[name]} for name in CLASSES],
        "source": stored.tissue and stored.tissue.classifier.card.source,
        "patterns": _patterns(stored),
    }


def teach_from_outlines(stored: StoredStudy) -> list[dict[str, Any]]:
    """Returns each class's tiles, slides and held-out accuracy."""
    from hepascope.steps.teach import outlined_source  # slow to import

    folder = outlines_folder(stored.study)
    if not any(folder.glob("*.geojson")):
        raise InputError("Nothing is outlined yet. Pick a class, and drag around a region of it.")
    outlines = Outlines(folder)
    entries = [
        entry.with_(files={"features": path}) if (path := stored.slide(entry.slide).features_path) else entry
        for entry in stored.entries.values()
        if outlines.files_of(entry)
    ]
    if lacking := [entry.slide for entry in entries if not entry.files]:
        raise InputError(f"{lacking[0]} has outlines, but no tile features. Move its file out of {folder}.")
    with stored.study.locked():
        source, accuracy = outlined_source(
            stored.study, outlines, entries or list(stored.entries.values()), patient_of_slide(stored)
        )
        choose(stored.study, source)
    return [row.dropna().to_dict() for _, row in accuracy.iterrows()]


def teach_from_names(stored: StoredStudy) -> None:
    from hepascope.steps.teach import named_source  # slow to import

    with stored.study.locked():
        choose(stored.study, named_source(stored.study, _names_path(stored)))


def name_pattern(stored: StoredStudy, pattern: str, name: str) -> None:
    table = _names(stored)
    if pattern not in set(table["pattern"]):
        raise InputError(f"This study has no {pattern}.")
    table.loc[table["pattern"] == pattern, "class"] = name
    write_table(table, _names_path(stored))


def sheet_path(stored: StoredStudy, pattern: str) -> Path:
    patterns = latest_patterns(stored.study).classifier
    if not patterns.finds(pattern):
        raise InputError(f"This study has no {pattern}.")
    return sheet_file(stored.study, patterns, pattern)


def least_certain(shown: Shown) -> list[dict[str, Any]]:
    """The tiles outside all outlines whose two likeliest classes are closest."""
    found = shown.results.tissue_map
    if found is None or not set(found.findable) <= set(CLASSES):
        return []
    probabilities = found.probabilities.astype(np.float32)
    second, first = np.sort(probabilities, axis=2)[..., -2:].transpose(2, 0, 1)
    y_um, x_um = (np.indices(first.shape) + 0.5) * found.cell_um + np.reshape(found.origin_um[::-1], (2, 1, 1))
    outlined = shapely.union_all([area for _, _, area in outlined_areas(shown)])
    doubt = np.where((second > 0) & ~shapely.intersects_xy(outlined, x_um, y_um), second - first, np.nan)
    places = []
    for spot in peaks(doubt, found.cell_um, found.origin_um, _DOUBTS):
        column, row = np.rint(np.subtract(spot.box[:2], found.origin_um) / found.cell_um).astype(int)
        places.append({"box": spot.box, "caption": _rivals(found.classes, probabilities[row, column])})
    return places


def _rivals(classes: Sequence[str], probabilities: np.ndarray) -> str:
    return " or ".join(classes[index] for index in np.argsort(-probabilities)[:2]) + "?"


def _patterns(stored: StoredStudy) -> list[dict[str, Any]]:
    try:
        latest_patterns(stored.study)
    except InputError:
        return []
    table, path = _names(stored), _names_path(stored)
    return [
        {
            "name": pattern,
            "colour": COLOURS[pattern],
            "class": written and tissue_class(written, path),
            "has_sheet": sheet_path(stored, pattern).is_file(),
        }
        for pattern, written in zip(table["pattern"], table["class"], strict=True)
    ]


def _names_path(stored: StoredStudy) -> Path:
    return stored.study.tissue(latest_patterns(stored.study).classifier.id) / NAMES


def _names(stored: StoredStudy) -> pd.DataFrame:
    """The table that `hepascope teach --names` takes, as far as it has been filled in."""
    patterns, path = latest_patterns(stored.study).classifier, _names_path(stored)
    if not path.is_file():
        write_names_template(path, patterns)
    table = read_table(path)
    if not {"pattern", "class"} <= set(table.columns) or set(table["pattern"]) != set(patterns.card.outputs):
        raise InputError(f"{path} has other rows or columns than it was given ({listed(table.columns)}). Move it away.")
    return table
