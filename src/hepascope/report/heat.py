"""A heat map over its slide's thumbnail."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from matplotlib import colormaps

from hepascope.explain.heat import Heat
from hepascope.slides.survey import Survey

LONG_SIDE_PX = 900
FOOTER_PX = 96
LEAST_LIMIT = 0.01  # in units of risk: a model that ignores the map must look blank, not mottled
_OPACITY = 0.72
_MARGIN_PX, _BAR_PX = 20, 480
_TEXT = (29, 36, 48)
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.8


@dataclass(frozen=True)
class _Scale:
    palette: str
    low: float
    high: float
    words: tuple[str, str]
    numbers: tuple[str, str]

    def colours(self, values: np.ndarray) -> np.ndarray:
        return colormaps[self.palette]((values - self.low) / (self.high - self.low), bytes=True)


def heat_limit(*heats: Heat) -> float:
    """The occlusion value that gets the deepest colour, if these maps are to share a scale."""
    return max(LEAST_LIMIT, *(float(np.nanmax(np.abs(heat.values), initial=0)) for heat in heats))


def heat_colours(heat: Heat, limit: float | None = None) -> np.ndarray:
    """(rows, columns, 4) uint8 RGBA: opaque, but clear where the model saw nothing."""
    return _scale(heat, limit).colours(heat.values)


def draw_heat(heat: Heat, survey: Survey | None, limit: float | None = None) -> np.ndarray:
    """RGB uint8: the heat over the thumbnail in grey, or over white without one, with a legend and a scale bar."""
    grey, origin_um, mpp = _backdrop(heat, survey)

    def cells_under(axis: int) -> np.ndarray:
        """Positions in the heat with a rim of one cell, on which every pixel beyond it falls."""
        um = origin_um[axis] + (np.arange(grey.shape[1 - axis]) + 0.5) * mpp - heat.origin_um[axis]
        return (um // heat.cell_um + 1).astype(int).clip(0, heat.values.shape[1 - axis] + 1)

    colours = np.pad(heat_colours(heat, limit), ((1, 1), (1, 1), (0, 0)))[np.ix_(cells_under(1), cells_under(0))]
    opacity = np.float32(_OPACITY / 255) * colours[..., 3:]
    picture = (opacity * colours[..., :3] + (1 - opacity) * grey[..., None]).round().astype(np.uint8)
    spare = LONG_SIDE_PX - grey.shape[1]
    picture = np.pad(picture, ((0, FOOTER_PX), (spare // 2, spare - spare // 2), (0, 0)), constant_values=255)
    _draw_legend(picture[-FOOTER_PX:], _scale(heat, limit))
    _draw_scale_bar(picture[-FOOTER_PX:], mpp)
    return picture


def _scale(heat: Heat, limit: float | None) -> _Scale:
    """Both palettes keep their order under every common colour blindness."""
    if heat.kind == "attention":
        return _Scale("viridis", 0, 1, ("Least attention", "Most attention"), ("", ""))
    limit = limit or heat_limit(heat)
    return _Scale("RdBu_r", -limit, limit, ("Lowers risk", "Raises risk"), (f"-{limit:.2g}", f"+{limit:.2g}"))


def _backdrop(heat: Heat, survey: Survey | None) -> tuple[np.ndarray, tuple[float, float], float]:
    """A grey picture, because eosin would pass for heat; its top-left corner in µm; and its pixel size."""
    if survey is None:
        grey, origin_um, mpp = np.full(heat.values.shape, 255, np.uint8), heat.origin_um, heat.cell_um
    else:
        grey, origin_um, mpp = cv2.cvtColor(survey.thumbnail, cv2.COLOR_RGB2GRAY), survey.origin_um, survey.mpp
    zoom = LONG_SIDE_PX / max(grey.shape)
    height, width = (max(1, round(side * zoom)) for side in grey.shape)
    grey = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)
    return grey, origin_um, mpp / zoom


def _draw_legend(footer: np.ndarray, scale: _Scale) -> None:
    left, right = _MARGIN_PX, _MARGIN_PX + _BAR_PX
    ramp = scale.colours(np.linspace(scale.low, scale.high, _BAR_PX))[:, :3]
    footer[42:60, left:right] = _OPACITY * ramp + (1 - _OPACITY) * 255
    for (low, high), y in ((scale.words, 34), (scale.numbers, 86)):
        _write(footer, low, left, y)
        _write(footer, high, right, y, ends_at_x=True)


def _draw_scale_bar(footer: np.ndarray, mpp: float) -> None:
    longest_um = LONG_SIDE_PX / 4 * mpp
    decade = 10 ** math.floor(math.log10(longest_um))
    bar_um = max(step * decade for step in (1, 2, 5) if step * decade <= longest_um)
    right = LONG_SIDE_PX - _MARGIN_PX
    footer[48:54, right - round(bar_um / mpp) : right] = _TEXT
    _write(footer, f"{bar_um / 1000:g} mm", right, 34, ends_at_x=True)


def _write(picture: np.ndarray, text: str, x: int, y: int, ends_at_x: bool = False) -> None:
    width = cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)[0][0]
    cv2.putText(picture, text, (x - width * ends_at_x, y), _FONT, _FONT_SCALE, _TEXT, 1, cv2.LINE_AA)
