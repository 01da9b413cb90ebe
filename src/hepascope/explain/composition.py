"""Which kinds of nuclei fill the windows that ARGUS attends to most, and whether groups of patients differ in them."""

import numpy as np
import pandas as pd
from scipy.stats import kruskal

from hepascope.nuclei.instances import TYPES
from hepascope.stats.comparisons import adjusted

# The bundled network cannot tell these two apart. Only the region does, and so their split would say nothing of cells.
TUMOUR_OR_EPITHELIAL = "tumour or epithelial"
# Okabe and Ito's colours, without those that are lost on H&E.
NUCLEUS_COLOURS = {
    "tumour": "#D55E00",
    TUMOUR_OR_EPITHELIAL: "#D55E00",
    "epithelial": "#56B4E9",
    "inflammatory": "#F0E442",
    "stromal": "#009E73",
    "dead": "#000000",
    "untyped": "#999999",
}
MIN_GROUP_PATIENTS = 3


def shown_types(tells_tumour: bool) -> dict[str, str]:
    """For each type that is counted, the name under which it is shown."""
    merged = () if tells_tumour else ("tumour", "epithelial")
    return {name: TUMOUR_OR_EPITHELIAL if name in merged else name for name in TYPES if name != "untyped"}


def composition(counts: pd.DataFrame, tells_tumour: bool) -> pd.DataFrame:
    """From a column of counts for each type, to `nuclei` and each shown type's share. No nuclei give no shares."""
    names = shown_types(tells_tumour)
    shown = counts[list(names)].astype(float).T.groupby(names, sort=False).sum().T
    nuclei = shown.sum(axis=1)
    return pd.concat([nuclei.astype(int).rename("nuclei"), shown.div(nuclei, axis=0)], axis=1)


def compare_groups(shares: pd.DataFrame, group: pd.Series) -> pd.DataFrame:
    """Kruskal and Wallis's test on a row per patient. A row for each column of `shares`: type, h, p and p_holm.

    Groups of under MIN_GROUP_PATIENTS are left out. A type whose share never varies has no test.
    """
    samples = [own for _, own in shares.dropna().groupby(group) if len(own) >= MIN_GROUP_PATIENTS]
    tests = pd.DataFrame(np.nan, index=shares.columns, columns=["h", "p"])
    varied = [name for name in shares if len(samples) > 1 and pd.concat(samples)[name].nunique() > 1]
    if varied:
        tests.loc[varied] = [tuple(kruskal(*(own[name] for own in samples))) for name in varied]
    return tests.assign(p_holm=adjusted(tests["p"], "holm")).reset_index(names="type")
