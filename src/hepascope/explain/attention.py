"""A slide's attention, stored as a table of its windows and as a smoothed map."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.stats import rankdata

from hepascope.explain.heat import Heat, heat_path, is_current
from hepascope.nuclei.instances import TYPES
from hepascope.nuclei.stored import SlideWindows
from hepascope.slides.survey import Survey
from hepascope.slides.windows import WINDOW_UM
from hepascope.store.atomic import write_text

TOP_PERCENT = 10
BOX = ["left_um", "top_um", "right_um", "bottom_um"]
# Finer than a window, because the windows of a needle biopsy lie off the grid.
_CELLS_PER_WINDOW = 8
_MIN_CELL_TISSUE = 0.2


def window_table(windows: SlideWindows, attention: np.ndarray) -> pd.DataFrame:
    """A row per window, the most attended first: `window`, its box, `attention` and `is_top`.

    The slide's top tenth, and at least one window, also get their number of nuclei of each type.
    """
    table = pd.DataFrame(np.hstack([windows.xy_um, windows.xy_um + WINDOW_UM]), columns=BOX)
    table = table.assign(attention=attention).sort_values("attention", ascending=False, kind="stable")
    table["is_top"] = np.arange(len(table)) < math.ceil(len(table) * TOP_PERCENT / 100)
    if windows.nuclei_path:
        counts = {window: windows.nuclei(window)["type"].value_counts() for window in table.index[table["is_top"]]}
        table = table.join(pd.DataFrame({name: {key: own[name] for key, own in counts.items()} for name in TYPES}))
    return table.reset_index(names="window")


def attention_heat(table: pd.DataFrame, fingerprint: str) -> Heat:
    """Smoothed with a σ of one window, and then ranked. Cells outside all windows take no part in either."""
    cell_um = WINDOW_UM / _CELLS_PER_WINDOW
    xy_um = table[BOX[:2]].to_numpy()
    x_um, y_um = xy_um.min(axis=0).tolist()
    corners = np.rint((xy_um - (x_um, y_um)) / cell_um).astype(int)
    total, cover = np.zeros((2, *corners.max(axis=0)[::-1] + _CELLS_PER_WINDOW))
    for (column, row), attention in zip(corners, table["attention"], strict=True):
        cells = np.s_[row : row + _CELLS_PER_WINDOW, column : column + _CELLS_PER_WINDOW]
        total[cells] += attention
        cover[cells] += 1
    seen = cover > 0
    summed, weight = (gaussian_filter(each, _CELLS_PER_WINDOW, mode="constant")[seen] for each in (total, cover))
    smooth = summed / weight
    # Ranks would turn the rounding errors of even attention into a pattern.
    ranks = rankdata(np.round(smooth / (smooth.max() or 1), 10))
    values = np.full(seen.shape, np.nan, np.float32)
    values[seen] = (ranks - 0.5) / len(ranks)
    return Heat("attention", values, cell_um, (x_um, y_um), fingerprint)


def on_tissue(heat: Heat, survey: Survey) -> Heat:
    """Without the cells that lie on glass, as most of a window over a needle biopsy does."""
    xy_um = np.indices(heat.values.shape)[::-1].reshape(2, -1).T * heat.cell_um + heat.origin_um
    tissue = survey.tissue_in(xy_um, heat.cell_um).reshape(heat.values.shape)
    return replace(heat, values=np.where(tissue > _MIN_CELL_TISSUE, heat.values, np.nan))


def save_attention(folder: Path, slide: str, table: pd.DataFrame, fingerprint: str) -> None:
    # The map's fingerprint vouches for the table, so the map goes first and comes back last.
    heat_path(folder, "attention", slide).unlink(missing_ok=True)
    write_text(table_path(folder, slide), table.to_csv(index=False, lineterminator="\n"))
    attention_heat(table, fingerprint).save(folder, slide)


def table_path(folder: Path, slide: str) -> Path:
    return heat_path(folder, "attention", slide).with_suffix(".csv")


def load_windows(folder: Path, slide: str) -> pd.DataFrame:
    """As `window_table` gave it."""
    return pd.read_csv(table_path(folder, slide))


def is_stored(folder: Path, slide: str, fingerprint: str) -> bool:
    return is_current(folder, "attention", slide, fingerprint) and table_path(folder, slide).is_file()
