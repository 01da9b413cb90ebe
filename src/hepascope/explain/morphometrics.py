"""Which nuclear features set Micro-Net's highest-risk patients apart from its lowest."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from hepascope.models.cases import Case
from hepascope.nuclei.instances import TYPES, Segmenter
from hepascope.runtime.progress import progress
from hepascope.stats.comparisons import SIGNIFICANCE, adjusted
from hepascope.tissue.classes import TUMOUR

EXTREME_ONE_IN = 10
LEAST_PER_GROUP = 8  # with fewer, even groups that do not overlap hardly pass a correction for 732 tests
LEAST_NUCLEI = 3
TILE_KEYS = ["patient", "slide", "pool_row", "nuclei"]

_TILE_ONE_IN = 8
_LEAST_TILES, _MOST_TILES, _STUDY_TILES = 2, 6, 400
_TRIES_PER_TILE = 3
_LARGEST_EXACT_GROUP = 25
_ALIKE_CORRELATION = 0.8
_OBSCURE = "Zernike|Texture|RadialDistribution|Granularity"


def eligible_tiles(case: Case, tumour_only: bool) -> list[tuple[int, int]]:
    """Each pooled tile as its slide's position in the case and its row in the pool."""
    return [
        (position, row)
        for position, tissue in enumerate(case.tissue)
        for row, label in enumerate(tissue.pool.labels.tolist())
        if not tumour_only or tissue.pool.classes[label] == TUMOUR
    ]


def extremes(risk: pd.Series) -> pd.Series:
    """For the lowest and the highest tenth, in order of risk: whether it is the highest. Ties across them give none."""
    ranked, size = risk.sort_values(kind="stable"), len(risk) // EXTREME_ONE_IN
    if not size or not ranked.iloc[size - 1] < ranked.iloc[-size]:
        return pd.Series(dtype=bool)
    return pd.Series(np.repeat([False, True], size), ranked.index[np.r_[:size, -size:0]])


def measure_tiles(cases: Mapping[str, Case], tumour_only: bool, segmenter: Segmenter, mpp: float) -> pd.DataFrame:
    """A row for each of a few tiles of each patient: `TILE_KEYS`, then the 732 features."""
    most = int(np.clip(_STUDY_TILES // len(cases), _LEAST_TILES, _MOST_TILES))
    keys, features = list[tuple](), []
    with progress("Measuring nuclei", len(cases)) as advance:
        for patient, case in cases.items():
            tiles = np.random.default_rng(0).permutation(eligible_tiles(case, tumour_only)).tolist()
            wanted = int(np.clip(len(tiles) // _TILE_ONE_IN, _LEAST_TILES, most))
            goal = len(keys) + wanted
            for position, row in tiles[: _TRIES_PER_TILE * wanted]:
                if len(keys) < goal and (found := _measure(case.tissue[position].pool.read([row])[0], segmenter, mpp)):
                    keys.append((patient, case.slides[position], row, found[0]))
                    features.append(found[1])
            advance(1)
    return pd.DataFrame(keys, columns=TILE_KEYS).join(pd.DataFrame(features))


def select_features(values: pd.DataFrame, risk: pd.Series, is_high: pd.Series) -> pd.DataFrame:
    """A row for each feature that all these patients have and that varies, with the selected ones first.

    `effect` is the rank-biserial correlation, from -1 to 1: positive where the high-risk group has the larger values.
    The Lasso is given only the features that are their own `stand_in`.
    """
    values = values.loc[:, values.notna().all() & (values.std() > 1e-9)]
    high, low = values[is_high], values[~is_high]
    method = "exact" if max(len(high), len(low)) <= _LARGEST_EXACT_GROUP else "asymptotic"
    test = mannwhitneyu(high, low, method=method)
    stand_in = stand_ins(values)
    table = pd.DataFrame(
        {
            "median_low_risk": low.median(),
            "median_high_risk": high.median(),
            "effect": 2 * test.statistic / (len(high) * len(low)) - 1,
            "p": test.pvalue,
            "q": adjusted(test.pvalue, "fdr_bh"),
            "stand_in": stand_in[values.columns],
            "lasso": _lasso(values[stand_in.unique()], risk, is_high).reindex(values.columns, fill_value=0),
        }
    )
    table["selected"] = (table["q"] < SIGNIFICANCE) & (table["lasso"] != 0)
    return table.iloc[np.lexsort([table["p"], -table["lasso"].abs(), ~table["selected"]])]


def stand_ins(values: pd.DataFrame) -> pd.Series:
    """For each feature, the plainest one that correlates closely with it, which may be itself.

    Left to choose among near-copies, the Lasso reports larger nuclei as some Zernike moment.
    """
    names = values.columns[np.argsort(values.columns.str.contains(_OBSCURE), kind="stable")]
    are_alike = np.abs(np.corrcoef(values[names].to_numpy(), rowvar=False)) >= _ALIKE_CORRELATION
    stand_in = np.full(len(names), -1)
    for index, alike in enumerate(are_alike):
        if stand_in[index] < 0:
            stand_in[alike & (stand_in < 0)] = index
    return pd.Series(names[stand_in], names)


def nucleus_type(segmenter: Segmenter) -> str:
    return "tumour" if segmenter.tells_tumour else "epithelial"


def _measure(rgb: np.ndarray, segmenter: Segmenter, mpp: float) -> tuple[int, pd.Series] | None:
    """How many nuclei count, and their features. One cut by the tile's edge has no true shape."""
    from hepascope.nuclei.panel import nucleus_panel, tile_panel
    from hepascope.nuclei.segment import find_nuclei

    found = find_nuclei(rgb, mpp, segmenter)
    is_cut = np.isin(np.arange(len(found.types)) + 1, [*found.labels[[0, -1]].flat, *found.labels[:, [0, -1]].flat])
    kept = found.select((found.types == TYPES.index(nucleus_type(segmenter))) & ~is_cut)
    if len(kept.types) < LEAST_NUCLEI:
        return None
    return len(kept.types), tile_panel(nucleus_panel(rgb, kept.labels, mpp))


def _lasso(values: pd.DataFrame, risk: pd.Series, is_high: pd.Series) -> pd.Series:
    """Coefficients of standardised features on the standardised risk, at the cross-validated penalty."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import StratifiedKFold
    from sklearn.preprocessing import scale

    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(values, is_high)
    with warnings.catch_warnings():
        # With more features than patients the last digits settle slowly, and only zero or not is used.
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted = LassoCV(eps=0.02, alphas=25, cv=folds).fit(scale(values), scale(risk))
    return pd.Series(fitted.coef_, values.columns)
