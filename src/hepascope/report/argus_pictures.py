"""Pictures of attention on a slide, and of a window with its nuclei."""

from collections.abc import Mapping

import cv2
import numpy as np
import pandas as pd
from PIL import ImageColor

from hepascope.explain.composition import NUCLEUS_COLOURS
from hepascope.slides.regions import Box
from hepascope.slides.slide import Slide
from hepascope.slides.windows import WINDOW_UM

PICTURE_PX = 800
DETAIL_UM = WINDOW_UM / 4
_SUBPIXEL_BITS = 4


def draw_nuclei(slide: Slide, box: Box, nuclei: pd.DataFrame, names: Mapping[str, str], *, filled: bool) -> np.ndarray:
    """RGB uint8 of a square box. `nuclei` has outlines, and `names` gives each type's key in NUCLEUS_COLOURS."""
    mpp = (box.right - box.left) / PICTURE_PX
    rgb = slide.read(box.left, box.top, PICTURE_PX, mpp).copy()
    for name, outline in zip(nuclei["type"], nuclei["outline"], strict=True):
        colour = ImageColor.getrgb(NUCLEUS_COLOURS[names.get(name, name)])
        # OpenCV counts from the centre of the first pixel.
        corners = np.rint(((outline - box[:2]) / mpp - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
        if filled:
            cv2.fillPoly(rgb, [corners], colour, cv2.LINE_AA, _SUBPIXEL_BITS)
        else:
            cv2.polylines(rgb, [corners], True, colour, 4, cv2.LINE_AA, _SUBPIXEL_BITS)
    return rgb


def crowded_part(box: Box, nuclei: pd.DataFrame) -> Box:
    """The square of DETAIL_UM, out of sixteen in a window, that holds the most nuclei."""
    edges = (np.linspace(low, high, 5) for low, high in ((box.left, box.right), (box.top, box.bottom)))
    counts, lefts, tops = np.histogram2d(nuclei["x_um"], nuclei["y_um"], list(edges))
    column, row = np.unravel_index(counts.argmax(), counts.shape)
    return Box(lefts[column], tops[row], lefts[column + 1], tops[row + 1])


def window_pictures(
    slide: Slide, box: Box, nuclei: pd.DataFrame, names: Mapping[str, str]
) -> tuple[np.ndarray, np.ndarray]:
    """A window with its nuclei filled in and a frame on its most crowded part; and that part, with outlines."""
    part, whole = crowded_part(box, nuclei), draw_nuclei(slide, box, nuclei, names, filled=True)
    start, end = np.rint((np.reshape(part, (2, 2)) - box[:2]) * PICTURE_PX / WINDOW_UM).astype(int).tolist()
    cv2.rectangle(whole, start, end, (0, 0, 0), 7)
    cv2.rectangle(whole, start, end, (255, 255, 255), 3)
    return whole, draw_nuclei(slide, part, nuclei, names, filled=False)
