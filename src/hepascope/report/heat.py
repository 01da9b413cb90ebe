"""A heat map over its slide's thumbnail."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from matplotlib import colormaps

from hepascope.explain.heat import Heat, Kind
from hepascope.slides.frames import Frame, slide_box
from hepascope.slides.overlay import scale_bar
from hepascope.slides.regions import Box
from hepascope.slides.slide import Slide
from hepascope.slides.survey import Survey

LONG_SIDE_PX = 900
FOOTER_PX = 104
LEAST_LIMIT = 0.01  # in units of risk: a model that ignores the map must look blank, not mottled
HEAT_WORDS: dict[Kind, tuple[str, str]] = {  # a title, and how to read it
    "occlusion": (
        "Occlusion",
        "How much Macro-Net's risk falls when this part is hidden, against the rest of the slide.",
    ),
    "attention": ("Attention", "Where ARGUS looked most, ranked within this slide. It does not say for which class."),
    "risk-influence": ("Influence", "How much the risk falls when this region's tiles are left out."),
    "call-influence": ("Influence", "How much the log-odds of the call fall when this region's tiles are left out."),
}
_ON_RISK = {1: "Raises the risk most", -1: "Lowers the risk most"}
HOTSPOT_TITLES: dict[Kind, dict[int, str]] = {  # by sign
    "occlusion": _ON_RISK,
    "attention": {1: "Most attended"},
    "risk-influence": _ON_RISK,
    "call-influence": {1: "Most for the call", -1: "Most against the call"},
}
_OPACITY = 0.72
_MARGIN_PX, _BAR_PX = 20, 560
_TEXT, _WHITE = (29, 36, 48), (255, 255, 255)
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 1.05


@dataclass(frozen=True)
class HeatScale:
    palette: str
    low: float
    high: float
    words: tuple[str, str]
    numbers: tuple[str, str]

    def colours(self, values: np.ndarray) -> np.ndarray:
        return colormaps[self.palette]((values - self.low) / (self.high - self.low), bytes=True)

    def ramp(self, steps: int) -> np.ndarray:
        """(steps, 3) uint8 RGB, from low to high."""
        return self.colours(np.linspace(self.low, self.high, steps))[:, :3]


@dataclass(frozen=True, eq=False)
class Backdrop:
    """A thumbnail centred in a picture `LONG_SIDE_PX` wide, whose top-left corner is `origin_um`."""

    rgb: np.ndarray
    origin_um: tuple[float, float]
    mpp: float

    @classmethod
    def of(cls, heat: Heat, survey: Survey | None) -> Backdrop:
        if survey is None:
            return cls.fitted(np.full((*heat.values.shape, 3), 255, np.uint8), heat.origin_um, heat.cell_um)
        return cls.fitted(survey.thumbnail, survey.origin_um, survey.mpp)

    @classmethod
    def read(cls, slide: Slide, box: Box | None = None) -> Backdrop:
        """Of the whole slide by default, which is sharper than a small slide's survey."""
        frame = Frame.around(box or slide_box(slide), LONG_SIDE_PX)
        return cls.fitted(slide.read(*frame.origin_um, frame.size_px, frame.mpp), frame.origin_um, frame.mpp)

    @classmethod
    def fitted(cls, rgb: np.ndarray, origin_um: tuple[float, float], mpp: float) -> Backdrop:
        (x_um, y_um), zoom = origin_um, LONG_SIDE_PX / max(rgb.shape[:2])
        height, width = (max(1, round(side * zoom)) for side in rgb.shape[:2])
        rgb = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)
        left = (LONG_SIDE_PX - width) // 2
        rgb = np.pad(rgb, ((0, 0), (left, LONG_SIDE_PX - width - left), (0, 0)), constant_values=255)
        return cls(rgb, (x_um - left * mpp / zoom, y_um), mpp / zoom)

    def under(self, colours: np.ndarray, cell_um: float, origin_um: tuple[float, float]) -> np.ndarray:
        """Cells of RGBA over the picture, which turns grey because eosin would pass for heat."""
        paint = Frame(self.origin_um, (self.rgb.shape[1], self.rgb.shape[0]), self.mpp).cells(
            colours, cell_um, origin_um
        )
        opacity, grey = np.float32(_OPACITY / 255) * paint[..., 3:], cv2.cvtColor(self.rgb, cv2.COLOR_RGB2GRAY)
        return (opacity * paint[..., :3] + (1 - opacity) * grey[..., None]).round().astype(np.uint8)


def heat_limit(*heats: Heat) -> float:
    """The occlusion value that gets the deepest colour, if these maps are to share a scale."""
    return max(LEAST_LIMIT, *(float(np.nanmax(np.abs(heat.values), initial=0)) for heat in heats))


def heat_colours(heat: Heat, limit: float | None = None) -> np.ndarray:
    """(rows, columns, 4) uint8 RGBA: opaque, but clear where the model saw nothing."""
    return heat_scale(heat, limit).colours(heat.values)


def draw_heat(
    heat: Heat, thumbnail: Survey | Backdrop | None, limit: float | None = None, boxes: Sequence[Box] = ()
) -> np.ndarray:
    """RGB uint8: the heat over the thumbnail, or over white without one, with a legend and a scale bar.

    `boxes` are outlined, and numbered from 1.
    """
    ground = thumbnail if isinstance(thumbnail, Backdrop) else Backdrop.of(heat, thumbnail)
    picture = ground.under(heat_colours(heat, limit), heat.cell_um, heat.origin_um)
    for number, box in enumerate(boxes, 1):
        _draw_box(picture, (np.reshape(box, (2, 2)) - ground.origin_um) / ground.mpp, str(number))
    picture = np.pad(picture, ((0, FOOTER_PX), (0, 0), (0, 0)), constant_values=255)
    _draw_legend(picture[-FOOTER_PX:], heat_scale(heat, limit))
    _draw_scale_bar(picture[-FOOTER_PX:], ground.mpp)
    return picture


def draw_stain(ground: Backdrop) -> np.ndarray:
    """RGB uint8: the thumbnail alone, placed as `draw_heat` places it."""
    picture = np.pad(ground.rgb, ((0, FOOTER_PX), (0, 0), (0, 0)), constant_values=255)
    _draw_scale_bar(picture[-FOOTER_PX:], ground.mpp)
    return picture


def heat_scale(heat: Heat, limit: float | None = None) -> HeatScale:
    """Every palette keeps its order under each common colour blindness."""
    if heat.kind == "attention":
        return HeatScale("viridis", 0, 1, ("Least attention", "Most attention"), ("", ""))
    limit = limit or heat_limit(heat)
    numbers = f"-{limit:.2g}", f"+{limit:.2g}"
    if heat.kind == "call-influence":
        return HeatScale("BrBG", -limit, limit, ("Against the call", "For the call"), numbers)
    return HeatScale("RdBu_r", -limit, limit, ("Lowers risk", "Raises risk"), numbers)


def hotspot_caption(heat: Heat, value: float) -> str:
    return f"{value:.1%}" if heat.kind == "attention" else f"{value:+.2g}".replace("-", "−")


def _draw_box(picture: np.ndarray, corners_px: np.ndarray, label: str) -> None:
    (left, top), (right, bottom) = np.rint(corners_px).astype(int).tolist()
    for colour, thickness in ((_TEXT, 6), (_WHITE, 2)):
        cv2.rectangle(picture, (left, top), (right, bottom), colour, thickness)
    (width, height), _ = cv2.getTextSize(label, _FONT, _FONT_SCALE, 1)
    top = max(0, top - height - 10)  # above the box, which on a large slide is smaller than its number
    cv2.rectangle(picture, (left, top), (left + width + 10, top + height + 10), _TEXT, cv2.FILLED)
    cv2.putText(picture, label, (left + 5, top + height + 3), _FONT, _FONT_SCALE, _WHITE, 1, cv2.LINE_AA)


def _draw_legend(footer: np.ndarray, scale: HeatScale) -> None:
    left, right = _MARGIN_PX, _MARGIN_PX + _BAR_PX
    footer[42:60, left:right] = _OPACITY * scale.ramp(_BAR_PX) + (1 - _OPACITY) * 255
    for (low, high), y in ((scale.words, 34), (scale.numbers, 92)):
        _write(footer, low, left, y)
        _write(footer, high, right, y, ends_at_x=True)


def _draw_scale_bar(footer: np.ndarray, mpp: float) -> None:
    bar_um, label = scale_bar(LONG_SIDE_PX / 4 * mpp)
    right = LONG_SIDE_PX - _MARGIN_PX
    footer[48:54, right - round(bar_um / mpp) : right] = _TEXT
    _write(footer, label, right, 34, ends_at_x=True)


def _write(picture: np.ndarray, text: str, x: int, y: int, ends_at_x: bool = False) -> None:
    width = cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)[0][0]
    cv2.putText(picture, text, (x - width * ends_at_x, y), _FONT, _FONT_SCALE, _TEXT, 1, cv2.LINE_AA)
