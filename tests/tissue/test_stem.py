import numpy as np
import pytest

from hepascope.tissue.classes import CLASSES
from hepascope.tissue.pool import TilePool, encode_tile, load_pool
from hepascope.tissue.stem import responses


@pytest.mark.parametrize(("grey", "size"), [(0, 224), (255, 224), (128, 32), (128, 75)])
def test_the_stem_is_finite_on_blank_tiles_of_any_size(grey, size):
    assert np.isfinite(responses(np.full((size, size, 3), grey, np.uint8))).all()


def test_a_pool_stores_the_responses_to_the_pixels_that_it_gives_back(tmp_path):
    tiles = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
    pool = TilePool(tmp_path / "pool.h5", CLASSES, np.full(8, 3), np.zeros(3, int), np.zeros((3, 2)))
    pool.save([encode_tile(tile) for tile in tiles])
    assert np.array_equal(load_pool(pool.path).responses, [responses(tile) for tile in pool.read([0, 1, 2])])
