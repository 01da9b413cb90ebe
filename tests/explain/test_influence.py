from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest

from hepascope.explain.hotspots import hotspots
from hepascope.explain.influence import MOST_REGIONS, influence_heat
from hepascope.features.bags import read_bag
from hepascope.models.cases import Case


@pytest.mark.parametrize(("called", "sign"), [(None, 1), ("A", 1), ("B", -1)])
def test_the_region_that_carries_the_signal_is_the_hottest(tmp_path, called, sign):
    cells = np.indices((60, 40)).reshape(2, -1).T + np.array([10, 5])
    planted = (cells[:, 0] >= 64) & (cells[:, 1] < 12)
    with h5py.File(tmp_path / "slide.h5", "w") as file:
        file["features"], file["coords"] = 10.0 * planted[:, None], 200 * cells
        file["coords"].attrs.update(mpp=0.5, tile_size_um=100)
    bag = read_bag(tmp_path / "slide.h5")

    def predict(cases):
        (mean,) = cases[0].mean
        return pd.DataFrame({"risk": [mean], "p_A": 1 / (1 + np.exp(-mean)), "p_B": 1 / (1 + np.exp(mean))})

    heat = influence_heat([SimpleNamespace(predict=predict)], Case(bags=(bag,)), bag, called, "")
    (top,) = hotspots(heat, tmp_path, "slide", 3, sign)
    assert (heat.values.shape, heat.origin_um) == ((40, 60), (1000, 500))
    assert len(np.unique(heat.values)) <= MOST_REGIONS
    assert top.box.left >= 6400
    assert top.box.bottom <= 1200
    assert sign * top.value == pytest.approx(10 * planted.mean(), rel=0.3)
