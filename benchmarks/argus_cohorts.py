"""Simulated windows in which subtypes differ in one planted way, stored as extraction stores them.

Nuclei tables are simulated directly. Pictures are drawn apart from them, so neither stream can see the other's signal.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch

from hepascope.demo.fields import noise
from hepascope.features.encoders import pin_encoder
from hepascope.features.files import write_features
from hepascope.features.stain_texture import STAINS, StainTexture
from hepascope.models.cases import Case, Labelled
from hepascope.nuclei.columns import MEASURES
from hepascope.nuclei.storage import write_nuclei
from hepascope.nuclei.stored import SlideWindows
from hepascope.nuclei.windows import WINDOW_UM
from hepascope.settings import TileSettings

ARRANGEMENTS = ("plates", "ducts", "nests")
FIBROSIS_UM = {"plates": 150, "ducts": 40}  # how wide the fibrous patches are, where the coarse scale differs
COLUMNS = 40
VIEW_PX = 224

_SPACING_UM, _GROUP = 9.0, 16  # between neighbours in every arrangement; nuclei in a duct or nest
_PLATE_PITCH_UM = 40.0


@dataclass(frozen=True)
class Design:
    patients: Sequence[int]  # in each of ARRANGEMENTS
    signal: str = "arrangement"  # or "coarse"
    windows: int = 2
    planted: int = 2  # how many of the windows show the subtype
    shuffled: bool = False  # every nucleus is then moved to a random place


def simulate(folder: Path, design: Design, seed: int) -> tuple[Labelled, list[np.ndarray]]:
    """The patients in random order, and which of each one's windows were planted."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(ARRANGEMENTS[: len(design.patients)], design.patients))
    cases, planted = [], [random.permutation(design.windows) < design.planted for _ in labels]
    for number, (label, shows) in enumerate(zip(labels, planted, strict=True)):
        # A patient's cell density, nuclear measures and stain vary, whatever the subtype.
        zoom, typical = random.uniform(0.85, 1.2), random.normal(10, 1, len(MEASURES))
        stain = random.uniform(0.8, 1.2, 2)
        tables, pictures = [], []
        for is_planted in shows:
            in_cells, in_picture = (is_planted and design.signal == each for each in ("arrangement", "coarse"))
            tables.append(nuclei(random, label if in_cells and not design.shuffled else None, zoom, typical))
            pictures.append(picture(random, FIBROSIS_UM[label] if in_picture else 80, stain))
        cases.append(Case(windows=(write_slide(folder / f"{number}", encoded(pictures), tables),)))
    return Labelled(cases, pd.DataFrame({"label": labels}, index=[f"P{n}" for n in range(len(labels))])), planted


def nuclei(random: np.random.Generator, arrangement: str | None, zoom: float, typical: np.ndarray) -> pd.DataFrame:
    """One window's tumour nuclei among scattered others. Only their places depend on `arrangement`."""
    tumour = round(0.8 * (WINDOW_UM / zoom) ** 2 / (_SPACING_UM * _PLATE_PITCH_UM))
    table = scattered(random, round(1.4 * tumour), typical)
    table["type"] = np.r_[["tumour"] * tumour, random.choice(["inflammatory", "stromal"], len(table) - tumour)]
    if arrangement:
        points = zoom * _pattern(random, arrangement) * np.exp(2j * np.pi * random.random())
        xy_um = np.column_stack([points.real, points.imag]) + random.normal(0, 1.5, (len(points), 2))
        inside = xy_um[(abs(xy_um) < WINDOW_UM / 2).all(axis=1)] + WINDOW_UM / 2
        table.loc[: tumour - 1, ["x_um", "y_um"]] = random.permutation(inside)[:tumour]
    return table


def scattered(random: np.random.Generator, count: int, typical: np.ndarray | float = 10) -> pd.DataFrame:
    table = pd.DataFrame(typical + random.normal(0, 2, (count, len(MEASURES))), columns=MEASURES)
    x_um, y_um = random.uniform(0, WINDOW_UM, (2, count))
    return table.assign(x_um=x_um, y_um=y_um, type="tumour", orientation_deg=random.uniform(-90, 90, count))


def _pattern(random: np.random.Generator, arrangement: str) -> np.ndarray:
    """Complex positions about zero, all with one density and one distance between neighbours."""
    if arrangement == "plates":
        along, across = np.meshgrid(np.arange(-500, 500, _SPACING_UM), np.arange(-500, 500, _PLATE_PITCH_UM))
        return (along + 1j * (across + 6 * np.sin(along / 30 + random.uniform(0, 7, (len(across), 1))))).ravel()
    steps = np.arange(-500, 500, np.sqrt(_GROUP * _SPACING_UM * _PLATE_PITCH_UM))
    centres = (steps + 1j * steps[:, None]).reshape(-1, 1)
    centres += random.normal(0, 4, (len(centres), 2)) @ [[1], [1j]]
    cell = np.arange(_GROUP)
    ring = _GROUP / (2 * np.pi) * np.exp(2j * np.pi * cell / _GROUP)
    group = ring if arrangement == "ducts" else cell % 4 - 1.5 + 1j * (cell // 4 - 1.5)
    return (centres + _SPACING_UM * group * np.exp(2j * np.pi * random.random(centres.shape))).ravel()


def picture(random: np.random.Generator, fibrosis_um: float, stain: np.ndarray) -> np.ndarray:
    """A window at the meso view's pixel size. A third of what lies outside that view is fibrous."""
    side, margin = 2 * VIEW_PX, VIEW_PX // 2
    height = noise(random, side, fibrosis_um * side / WINDOW_UM)
    height[margin:-margin, margin:-margin] = height.min()
    fibrous = height > np.quantile(height[::4, ::4], 0.75)
    is_nucleus = noise(random, side, 6) > 1.2
    stains = np.array([[0.25, 0.45], [1.1, 0.4], [0.05, 0.3], [0.05, 0.3]]) * stain
    colours = (245 * np.exp(-stains @ STAINS)).astype(np.uint8)
    return colours[is_nucleus + 2 * fibrous]


def encoded(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """(windows, 2 × 48): the stain-texture features of the macro view, and then of the meso view."""
    middle = slice(VIEW_PX // 2, -VIEW_PX // 2)
    views = [
        (cv2.resize(rgb, (VIEW_PX, VIEW_PX), interpolation=cv2.INTER_AREA), rgb[middle, middle]) for rgb in pictures
    ]
    pixels = torch.from_numpy(np.concatenate(views)).permute(0, 3, 1, 2).float()
    return StainTexture()(pixels).reshape(len(pictures), -1).numpy()


def write_slide(stem: Path, views: np.ndarray, tables: Iterable[pd.DataFrame]) -> SlideWindows:
    """Lay windows out in rows. Each table's positions count from its own window's corner."""
    grid = [(number % COLUMNS, number // COLUMNS) for number in range(len(views))]
    xy_um, paths = np.array(grid) * WINDOW_UM, (stem.with_suffix(".h5"), stem.with_suffix(".parquet"))
    facts = {"name": stem.name, "mpp": 1.0, "level0_width": 0, "level0_height": 0}
    write_features(paths[0], views, xy_um, pin_encoder("stain-texture"), TileSettings(mpp=2.509), **facts)

    def placed(table: pd.DataFrame, corner_um: np.ndarray) -> pd.DataFrame:
        centres_um = table[["x_um", "y_um"]].to_numpy() + corner_um
        return table.assign(x_um=centres_um[:, 0], y_um=centres_um[:, 1], outline=list(centres_um[:, None]))

    windows = zip(grid, map(placed, tables, xy_um, strict=True), strict=True)
    write_nuclei(paths[1], windows, fingerprint="", grid_origin_um=(0, 0), tells_tumour=True)
    return SlideWindows(*paths)
