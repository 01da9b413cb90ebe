"""The few places on a slide that a person should look at first."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hepascope.explain.heat import Heat
from hepascope.slides.regions import Box

_PLACES_PER_SIDE = 6  # of a slide's longer side, by which places are kept apart


@dataclass(frozen=True)
class Hotspot:
    box: Box
    value: float


def hotspots(heat: Heat, folder: Path, slide: str, count: int, sign: int = 1) -> list[Hotspot]:
    """Where the heat is highest or, with a `sign` of -1, lowest. Of attention, they are ARGUS's top windows."""
    if heat.kind != "attention":
        found = peaks(sign * heat.values, heat.cell_um, heat.origin_um, count)
        return [Hotspot(each.box, sign * each.value) for each in found if each.value > 0]
    from hepascope.explain.attention import BOX, load_windows  # slow to import

    table = load_windows(folder, slide)[: count if sign > 0 else 0]
    return [Hotspot(Box(*row[:4]), row[4]) for row in table[[*BOX, "attention"]].to_numpy().tolist()]


def peaks(values: np.ndarray, cell_um: float, origin_um: tuple[float, float], count: int) -> list[Hotspot]:
    """The highest cells that are not NaN, of which no two are neighbours. Equal cells count as their middle one."""
    left, reach = values.astype(float), max(1, max(values.shape) // (2 * _PLACES_PER_SIDE))
    found: list[Hotspot] = []
    while len(found) < count and not np.isnan(left).all():
        best = np.argwhere(left == np.nanmax(left))
        row, column = best[np.square(best - best.mean(axis=0)).sum(axis=1).argmin()].tolist()
        x_um, y_um = origin_um[0] + column * cell_um, origin_um[1] + row * cell_um
        found.append(Hotspot(Box(x_um, y_um, x_um + cell_um, y_um + cell_um), float(left[row, column])))
        left[tuple(best.T)] = np.nan
        left[max(0, row - reach) : row + reach + 1, max(0, column - reach) : column + reach + 1] = np.nan
    return found
