"""The overlays that a slide's results allow, each with its legend and a way to paint any frame of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from PIL import ImageColor

from hepascope.explain.attention import on_tissue
from hepascope.explain.heat import Heat
from hepascope.report.heat import HEAT_WORDS, heat_colours, heat_scale
from hepascope.settings import TileSettings
from hepascope.slides.frames import Frame
from hepascope.slides.overlay import INK_COLOUR, LEFT_OUT_COLOURS, TISSUE_COLOUR
from hepascope.slides.tiling import read_tiles, tile_grid
from hepascope.tissue.classes import COLOURS, EMPTY
from hepascope.tissue.maps import TissueMap
from hepascope.viewer.session import Shown, once

_RAMP_STEPS = 11
_EDGE_PX, _RIM_PX = 2, 4
_FILL_ALPHA = 150


@dataclass(frozen=True)
class Layer:
    name: str
    title: str
    note: str
    paint: Callable[[Frame], np.ndarray]
    """RGBA uint8."""
    keys: Sequence[tuple[str, str, str]] = ()
    """The legend's lines: a name, its colour, and how much of it there is."""
    ramp: dict[str, Any] = field(default_factory=dict)
    fills: bool = False
    """Whether it covers the tissue, as only one can at a time."""
    coarsest_mpp: float | None = None

    def described(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "paint"}


def rgba(colour: str) -> tuple[int, ...]:
    return ImageColor.getcolor(colour, "RGBA")  # type: ignore[return-value]


def drawn_on_clear(draw: Callable[[np.ndarray, Frame], None]) -> Callable[[Frame], np.ndarray]:
    """With a rim that is then cut off, since lines and edges come out differently at a picture's border."""

    def paint(frame: Frame) -> np.ndarray:
        wider = frame.grown(_RIM_PX)
        draw(picture := np.zeros((*wider.size_px[::-1], 4), np.uint8), wider)
        return np.ascontiguousarray(picture[_RIM_PX:-_RIM_PX, _RIM_PX:-_RIM_PX])

    return paint


def _share_in_words(share: float) -> str:
    return f"{share:.0%}" if share == 0 or share >= 0.01 else "<1%"


def classes_layer(tissue_map: TissueMap) -> Layer:
    palette = np.array([(0, 0, 0, 0) if name == EMPTY else rgba(COLOURS[name]) for name in tissue_map.classes])
    colours, shares = palette.astype(np.uint8)[tissue_map.labels], tissue_map.counts / max(1, tissue_map.counts.sum())
    return Layer(
        "classes",
        "Tissue classes",
        f"The likeliest class of each tile of {tissue_map.cell_um:.0f} µm, and its share of this slide's tissue.",
        lambda frame: frame.cells(colours, tissue_map.cell_um, tissue_map.origin_um),
        keys=[
            (name, COLOURS[name], _share_in_words(share))
            for name, share in zip(tissue_map.classes, shares, strict=True)
            if name != EMPTY and name in tissue_map.findable
        ],
        fills=True,
    )


def heat_layer(heat: Heat, shown: Shown) -> Layer:
    scale = heat_scale(heat)
    colours = once(lambda: heat_colours(on_tissue(heat, shown.survey()) if heat.kind == "attention" else heat))
    return Layer(
        heat.kind,
        *HEAT_WORDS[heat.kind],
        lambda frame: frame.cells(colours(), heat.cell_um, heat.origin_um),
        ramp={"colours": list(map(_hex, scale.ramp(_RAMP_STEPS))), "words": scale.words, "numbers": scale.numbers},
        fills=True,
    )


def mask_layer(shown: Shown) -> Layer:
    """The mask is not stored, so the slide is surveyed again, by the code that extraction used."""
    left_out = once(lambda: _left_out(shown))

    @drawn_on_clear
    def paint(picture: np.ndarray, frame: Frame) -> None:
        survey = shown.survey()
        tissue, ink = (frame.cells(mask, survey.mpp, survey.origin_um) for mask in (survey.tissue, survey.ink))
        _mark(picture, tissue, TISSUE_COLOUR, 0)
        _mark(picture, ink, INK_COLOUR, _FILL_ALPHA)
        verdicts = frame.cells(*left_out(), (0, 0))
        for verdict, colour in LEFT_OUT_COLOURS.items():
            _mark(picture, verdicts == verdict, colour, _FILL_ALPHA)

    colours = {"tissue": TISSUE_COLOUR, "ink": INK_COLOUR}
    colours |= {verdict.name.lower(): colour for verdict, colour in LEFT_OUT_COLOURS.items() if shown.results.tiles}
    note = "The line is the tissue's edge. What is filled in was left out of the tile features."
    return Layer("mask", "Tissue and artefacts", note, paint, [(name, _hex(rgb), "") for name, rgb in colours.items()])


def _left_out(shown: Shown) -> tuple[np.ndarray, float]:
    """A grid from the level-0 origin with the verdict on each tile that has no features, and its cell's side."""
    if not shown.results.tiles:
        return np.zeros((1, 1), np.uint8), 1
    slide, (kept_um, side_um) = shown.slide, shown.results.tiles
    settings = TileSettings(**shown.results.of.study.manifest()["tiles"])
    xy_level0 = tile_grid(slide, shown.survey(), settings)
    cells = np.rint(xy_level0 * slide.mpp / side_um).astype(int)
    kept = set(map(tuple, np.rint(kept_um / side_um).astype(int).tolist()))
    lost = np.array([tuple(cell) not in kept for cell in cells.tolist()])
    verdicts = np.zeros(cells.max(axis=0)[::-1] + 1, np.uint8)
    for batch in read_tiles(slide, xy_level0[lost], settings, among=xy_level0):
        columns, rows = cells[lost][batch.index].T
        verdicts[rows, columns] = batch.verdict
    return verdicts, side_um


def _mark(picture: np.ndarray, mask: np.ndarray, colour: tuple[int, int, int], alpha: int) -> None:
    """The edge is drawn inside the mask, so that it claims no pixel beyond it."""
    if mask.any():
        inner = cv2.erode(mask.view(np.uint8), np.ones((2 * _EDGE_PX + 1,) * 2, np.uint8))
        picture[mask] = (*colour, 255)
        picture[inner.view(bool), 3] = alpha


def _hex(rgb: Sequence[int]) -> str:
    return f"#{bytes(rgb).hex()}"
