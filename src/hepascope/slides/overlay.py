"""The picture by which a person checks a slide: what was taken for tissue, and what was left out and why."""

import math

import cv2
import numpy as np

from hepascope.slides.regions import Region
from hepascope.slides.survey import Survey
from hepascope.slides.tiling import Verdict

_LONG_SIDE_PX = 1400
_WIDTH_PER_KEY_PX = 180
_FOOTER_PX = 56
# Okabe and Ito's colours, which stay distinct under colour blindness, without those near eosin.
TISSUE_COLOUR, INK_COLOUR, _TEXT = (0, 158, 115), (240, 228, 66), (30, 30, 30)
_TUMOUR, _WINDOW = (213, 94, 0), (51, 34, 136)
LEFT_OUT_COLOURS = {Verdict.BLURRED: (0, 114, 178), Verdict.FOLDED: (230, 159, 0), Verdict.UNREADABLE: (0, 0, 0)}
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.55


def draw_overlay(
    survey: Survey,
    xy_level0: np.ndarray,
    verdicts: np.ndarray,
    tile_um: float,
    slide_mpp: float,
    *,
    as_windows: bool = False,
    tumour: Region | None = None,
) -> np.ndarray:
    """RGB uint8: the thumbnail with the tissue outlined, ink and left-out tiles coloured, a legend and a scale bar.

    Windows are few enough for the usable ones to be drawn too.
    """
    zoom = _LONG_SIDE_PX / max(survey.tissue.shape)
    size = (max(1, round(survey.tissue.shape[1] * zoom)), max(1, round(survey.tissue.shape[0] * zoom)))
    mpp = survey.mpp / zoom

    def fit(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)

    picture = fit(survey.thumbnail)
    tissue, ink = (fit(mask * np.uint8(255)) > 127 for mask in (survey.tissue, survey.ink))
    corners = (np.reshape(xy_level0, (-1, 2)) * slide_mpp - survey.origin_um) / mpp
    boxes = np.rint(np.hstack([corners, corners + tile_um / mpp - 1])).astype(int)
    verdicts = np.asarray(verdicts)

    _outline(picture, tissue, TISSUE_COLOUR)
    _paint(picture, ink, INK_COLOUR)
    for verdict, colour in LEFT_OUT_COLOURS.items():
        covered = np.zeros(tissue.shape, np.uint8)
        for left, top, right, bottom in boxes[verdicts == verdict].tolist():
            cv2.rectangle(covered, (left, top), (right, bottom), 1, cv2.FILLED)
        _paint(picture, covered.view(bool), colour)

    legend = {f"Tissue {survey.tissue_mm2:.3g} mm²": TISSUE_COLOUR, f"Ink {survey.ink_share:.0%}": INK_COLOUR}
    legend |= {
        f"{v.name.capitalize()} {np.count_nonzero(verdicts == v)}": colour for v, colour in LEFT_OUT_COLOURS.items()
    }
    if tumour is not None:
        _outline(picture, fit(survey.region.within(tumour).mask * np.uint8(255)) > 127, _TUMOUR)
        legend["Tumour"] = _TUMOUR
    if as_windows:
        for left, top, right, bottom in (usable := boxes[verdicts == Verdict.OK].tolist()):
            cv2.rectangle(picture, (left, top), (right, bottom), _WINDOW, 1)
        legend[f"Windows {len(usable)}"] = _WINDOW

    margin = max(0, _WIDTH_PER_KEY_PX * len(legend) - size[0])
    picture = np.pad(picture, ((0, _FOOTER_PX), (margin // 2, margin - margin // 2), (0, 0)), constant_values=255)
    _draw_footer(picture[-_FOOTER_PX:], legend, mpp)
    return picture


def scale_bar(longest_um: float) -> tuple[float, str]:
    """The longest round length that fits, in µm and in words."""
    decade = 10 ** math.floor(math.log10(longest_um))
    bar_um = max(step * decade for step in (1, 2, 5) if step * decade <= longest_um)
    return bar_um, f"{bar_um / 1000:g} mm" if bar_um >= 1000 else f"{bar_um:g} µm"


def _outline(picture: np.ndarray, mask: np.ndarray, colour: tuple[int, int, int]) -> None:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(picture, contours, -1, colour, 2)


def _paint(picture: np.ndarray, mask: np.ndarray, colour: tuple[int, int, int]) -> None:
    picture[mask] = 0.6 * picture[mask] + 0.4 * np.array(colour)
    _outline(picture, mask, colour)


def _draw_footer(footer: np.ndarray, legend: dict[str, tuple[int, int, int]], mpp: float) -> None:
    x = 14
    for label, colour in legend.items():
        cv2.rectangle(footer, (x, 20), (x + 16, 36), colour, cv2.FILLED)
        cv2.putText(footer, label, (x + 22, 34), _FONT, _FONT_SCALE, _TEXT, 1, cv2.LINE_AA)
        x += cv2.getTextSize(label, _FONT, _FONT_SCALE, 1)[0][0] + 42

    bar_um, label = scale_bar(160 * mpp)
    right = footer.shape[1] - 14
    left = right - round(bar_um / mpp)
    footer[38:43, left:right] = _TEXT
    cv2.putText(footer, label, (left, 30), _FONT, _FONT_SCALE, _TEXT, 1, cv2.LINE_AA)
