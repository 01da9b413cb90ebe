"""Nuclei and their graph. A frame reads only the windows under it, so the size of the slide does not matter."""

from collections import Counter
from functools import lru_cache

import cv2
import numpy as np

from hepascope.explain.composition import NUCLEUS_COLOURS, shown_types
from hepascope.nuclei.graphs import MAX_DISTANCE_UM, NEIGHBOURS, cell_edges
from hepascope.nuclei.storage import NucleiFile
from hepascope.nuclei.windows import window_box
from hepascope.report.style import GREY, INK
from hepascope.slides.frames import Frame
from hepascope.slides.regions import Box
from hepascope.slides.windows import WINDOW_UM, window_at
from hepascope.viewer.layers import Layer, drawn_on_clear, rgba

_NUCLEI_MPP, _GRAPH_MPP = 2.3, 1.15
_FILLED_FROM_MPP = 0.8  # closer than this, an outline leaves the chromatin to be seen
_LARGEST_RADIUS_UM = 20
_SUBPIXEL_BITS = 4


def nuclei_layer(file: NucleiFile) -> Layer:
    names, counts = shown_types(file.tells_tumour), Counter[str]()
    for kind, count in file.counts.items():
        counts[names.get(kind, kind)] += count

    @drawn_on_clear
    def paint(picture: np.ndarray, frame: Frame) -> None:
        nuclei = file.read(frame.box.grown(_LARGEST_RADIUS_UM), outlines=True)
        for kind, outlines_um in nuclei.groupby("type", observed=True)["outline"]:
            ends = np.cumsum([len(outline) for outline in outlines_um])
            corners = np.split(_subpixels(np.concatenate(outlines_um.tolist()), frame), ends[:-1])
            colour = rgba(NUCLEUS_COLOURS[names.get(str(kind), str(kind))])
            if frame.mpp > _FILLED_FROM_MPP:
                cv2.fillPoly(picture, corners, colour, cv2.LINE_8, _SUBPIXEL_BITS)
            else:
                cv2.polylines(picture, corners, True, colour, 2, cv2.LINE_AA, _SUBPIXEL_BITS)

    note = "" if file.tells_tumour else "This network does not tell tumour nuclei from other epithelial ones."
    keys = [(name, NUCLEUS_COLOURS[name], f"{count:,}") for name, count in counts.items() if count]
    return Layer("nuclei", "Nuclei", note, paint, keys, coarsest_mpp=_NUCLEI_MPP)


def graph_layer(file: NucleiFile, windows_um: np.ndarray | None) -> Layer:
    """ARGUS joins the nuclei within each of its windows. Without those, the windows are the grid's."""
    if windows_um is None:
        windows_um = np.reshape([window_box(window, file.grid_origin_um)[:2] for window in file.windows], (-1, 2))

    @lru_cache(32)
    def edges_um(window: Box) -> np.ndarray:
        """(edges, 2, 2): the x and y of both ends."""
        xy_um = file.read(window)[["x_um", "y_um"]].to_numpy()
        sources, targets = cell_edges(xy_um)
        return np.stack([xy_um[sources], xy_um[targets]], axis=1)[sources < targets]

    @drawn_on_clear
    def paint(picture: np.ndarray, frame: Frame) -> None:
        box = frame.box
        meets = Box(box.left - WINDOW_UM, box.top - WINDOW_UM, box.right, box.bottom).holds(windows_um)
        for x_um, y_um in windows_um[meets].tolist():
            ends_um = edges_um(window_at(x_um, y_um))
            near = _subpixels(ends_um[box.grown(MAX_DISTANCE_UM).holds(ends_um[:, 0])], frame)
            cv2.polylines(picture, list(near), False, rgba(INK), 1, cv2.LINE_AA, _SUBPIXEL_BITS)
        picture[..., 3] //= 2

    note = f"Within a window, each nucleus is joined to its {NEIGHBOURS} nearest, up to {MAX_DISTANCE_UM:.0f} µm away."
    return Layer("graph", "Cell graph", note, paint, [("neighbours", GREY, "")], coarsest_mpp=_GRAPH_MPP)


def _subpixels(xy_um: np.ndarray, frame: Frame) -> np.ndarray:
    """OpenCV counts from the centre of the first pixel."""
    return np.rint(((xy_um - np.array(frame.origin_um)) / frame.mpp - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
