"""Pictures of tissue: a map over its slide's thumbnail, and a contact sheet of tiles."""

import cv2
import numpy as np
from PIL import ImageColor

from hepascope.slides.frames import Frame
from hepascope.slides.survey import Survey
from hepascope.tissue.classes import COLOURS
from hepascope.tissue.maps import TissueMap

_LONG_SIDE_PX = 1200
_OPACITY = 0.75
_LEGEND_PX, _LINE_PX, _GAP_PX, _TITLE_PX = 220, 26, 4, 40
_TEXT = (30, 30, 30)


def draw_map(tissue_map: TissueMap, survey: Survey) -> np.ndarray:
    """RGB uint8: the classes over the thumbnail in grey, and a legend with each one's share of the tissue."""
    zoom = _LONG_SIDE_PX / max(survey.tissue.shape)
    height, width = (max(1, round(side * zoom)) for side in survey.tissue.shape)
    grey = cv2.cvtColor(survey.thumbnail, cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)
    frame = Frame(survey.origin_um, (width, height), survey.mpp / zoom)
    labels, tissue = (
        frame.cells(grid, tissue_map.cell_um, tissue_map.origin_um) for grid in (tissue_map.labels, tissue_map.tissue)
    )
    palette = np.array([ImageColor.getrgb(COLOURS[name]) for name in tissue_map.classes])
    counts = tissue_map.counts
    present = np.flatnonzero(counts).tolist()

    picture = np.full((max(height, _LINE_PX * (len(present) + 1)), width + _LEGEND_PX, 3), 255, np.uint8)
    opacity = _OPACITY * tissue[..., None]
    picture[:height, :width] = opacity * palette[labels] + (1 - opacity) * grey[..., None]
    for line, label in enumerate(present, 1):
        x, y, share = width + 14, line * _LINE_PX, counts[label] / counts.sum()
        picture[y - 14 : y + 2, x : x + 16] = palette[label]
        _write(picture, f"{tissue_map.classes[label]}  {f'{share:.0%}' if share >= 0.01 else '<1%'}", x + 24, y, 0.55)
    return picture


def contact_sheet(tiles: np.ndarray, title: str, columns: int = 8) -> np.ndarray:
    """RGB uint8: the tiles (N, size, size, 3) at full size, in rows under a title."""
    step = tiles.shape[1] + _GAP_PX
    rows = -(-len(tiles) // columns)
    sheet = np.full((_TITLE_PX + rows * step, _GAP_PX + columns * step, 3), 255, np.uint8)
    _write(sheet, title, _GAP_PX, _TITLE_PX - 12, 0.8)
    for number, tile in enumerate(tiles):
        top, left = _TITLE_PX + number // columns * step, _GAP_PX + number % columns * step
        sheet[top : top + len(tile), left : left + len(tile)] = tile
    return sheet


def _write(picture: np.ndarray, text: str, x: int, y: int, scale: float) -> None:
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, _TEXT, 1, cv2.LINE_AA)
