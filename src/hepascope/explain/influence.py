"""Which regions move a bag model's score: each region's tiles are left out, and the slide is scored again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from hepascope.explain.heat import Heat
from hepascope.features.bags import Bag
from hepascope.features.files import open_features
from hepascope.models.cases import Case
from hepascope.models.fold import FoldModel
from hepascope.tissue.maps import tile_geometry

VERSION = 1
# Together these keep a map to the cost of scoring a few large slides.
MOST_REGIONS = 36
MOST_TILES = 1024


def influence_heat(folds: Sequence[FoldModel], case: Case, bag: Bag, called: str | None, made_from: str) -> Heat | None:
    """Of the slide whose tiles are `bag`, scored alone: on the risk, or on the log-odds of the class `called`.

    None if its tissue is too small to be divided.
    """
    with open_features(bag.path) as file:
        xy_level0, mpp, tile_um = tile_geometry(bag.path, file)
    cells = np.rint(xy_level0 * mpp / tile_um).astype(int)
    first = cells.min(axis=0)
    region = _regions(cells - first)
    rows = Case(bags=(bag,)).sample_rows(MOST_TILES, np.random.default_rng(0))
    tiles, sampled = bag.read(rows), np.unique(region[rows])
    if len(sampled) < 2:
        return None

    def score(kept: np.ndarray) -> float:
        part = replace(bag, tiles=len(kept), mean=kept.mean(0, float), variance=kept.var(0, float), kept=kept)
        alone = [replace(case, bags=(part,))]
        mean = np.mean([fold.predict(alone)["risk" if called is None else f"p_{called}"] for fold in folds])
        return float(mean if called is None else logit(np.clip(mean, 1e-9, 1 - 1e-9)))

    whole, falls = score(tiles), np.full(region.max() + 1, np.nan)
    falls[sampled] = [whole - score(tiles[region[rows] != each]) for each in sampled]
    values = np.full(np.ptp(cells, axis=0)[::-1] + 1, np.nan)
    values[tuple((cells - first).T[::-1])] = falls[region]
    x_um, y_um = (first * tile_um).tolist()
    return Heat("risk-influence" if called is None else "call-influence", values, tile_um, (x_um, y_um), made_from)


def _regions(cells: np.ndarray) -> np.ndarray:
    """Each tile's number among the smallest squares of which the tissue touches no more than MOST_REGIONS."""
    side = max(1, int(np.sqrt(len(cells) / MOST_REGIONS)))
    while (numbers := np.unique(cells // side, axis=0, return_inverse=True)[1]).max() >= MOST_REGIONS:
        side += 1
    return numbers
