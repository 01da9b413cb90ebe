from types import SimpleNamespace

import numpy as np
import pytest

from hepascope.explain.occlusion import occlusion_heat, risk_drops
from hepascope.settings import ModelSettings
from hepascope.tissue.classes import CLASSES
from hepascope.tissue.maps import TissueMap, load_map, mtop
from hepascope.tissue.stored import SlideTissue

TUMOUR, EMPTY, NECROSIS = 0, 1, 4


def necrosis_counter(side):
    return SimpleNamespace(
        settings=ModelSettings(),
        map_input=lambda tissue: mtop(load_map(tissue.map_path), side),
        score_maps=lambda maps: maps[:, NECROSIS].sum(axis=(1, 2))[:, None],
    )


@pytest.mark.parametrize(("side", "shape"), [(32, (20, 44)), (128, (50, 30))])
def test_the_heat_peaks_on_a_far_corner_that_raises_risk(tmp_path, side, shape):
    labels = np.full(shape, TUMOUR)
    labels[:9] = labels[:, :3] = EMPTY
    labels[-6:-1, -6:-1] = NECROSIS
    tissue = SlideTissue(tmp_path / "map.h5", tmp_path / "pool.h5")
    TissueMap(np.eye(8, dtype=np.float16)[labels], CLASSES, CLASSES, 112.0, (2240.0, 560.0)).save(tissue.map_path)
    fold = SimpleNamespace(members=[necrosis_counter(side)], scale=SimpleNamespace(deviation=1))
    heat = occlusion_heat([fold], tissue, "")
    assert (heat.cell_um, heat.origin_um) == (112, (2240, 560))
    assert (np.isnan(heat.values) == (labels == EMPTY)).all()
    hot = np.argwhere(heat.values > np.nanmax(heat.values) / 2)
    assert hot.mean(axis=0) == pytest.approx(np.subtract(shape, 4), abs=0.6)
    assert heat.values[12, 10] < 0
    assert np.nanmean(heat.values) == pytest.approx(0, abs=1e-9)

    folds = [SimpleNamespace(members=4 * fold.members, scale=SimpleNamespace(deviation=sd)) for sd in (1, 2)]
    np.testing.assert_allclose(occlusion_heat(folds, tissue, "").values, 0.75 * heat.values, atol=1e-4)


@pytest.mark.parametrize("networks", [1, 2, 4])
def test_shared_grids_equal_every_window_at_half_its_stride(networks):
    labels = np.random.default_rng(0).choice([TUMOUR, NECROSIS], (32, 32))
    image = np.eye(8, dtype=np.float32)[labels].transpose(2, 0, 1)
    excess = image[NECROSIS] - image[NECROSIS].mean()
    expected = np.mean([excess[row : row + 2, column : column + 2].sum() for row in (6, 7) for column in (19, 20)])
    drops = risk_drops(networks * [(necrosis_counter(32), 1 / networks)], image, EMPTY)
    assert drops[7, 20] == pytest.approx(expected, abs=1e-3)
