import h5py
import numpy as np
import pytest

from hepascope.errors import InputError, SlideError
from hepascope.features.bags import read_bag

FEATURES = np.arange(30, dtype=np.float32).reshape(5, 6)
XY = 224 * np.arange(10).reshape(5, 2)


@pytest.fixture
def folder(tmp_path):
    np.save(tmp_path / "a.npy", FEATURES)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["features"], file["coords"] = FEATURES, XY
    return tmp_path


@pytest.mark.parametrize("spare_bytes", [0, 60])
@pytest.mark.parametrize("name", ["a.h5", "a.npy"])
def test_a_bag_can_hold_some_columns_of_its_file(folder, name, spare_bytes):
    bag = read_bag(folder / name, spare_bytes, slice(3, None))
    assert (bag.space.width, bag.kept is not None) == (3, bool(spare_bytes))
    np.testing.assert_array_equal(bag.read(np.array([1, 4])), FEATURES[[1, 4], 3:])
    np.testing.assert_allclose([bag.mean, bag.variance], [FEATURES[:, 3:].mean(0), FEATURES[:, 3:].var(0)])


def test_coordinates_are_read_or_asked_for(folder):
    np.testing.assert_array_equal(read_bag(folder / "a.h5").coordinates(), XY)
    with pytest.raises(InputError, match=r"a\.npy lacks the position"):
        read_bag(folder / "a.npy").coordinates()


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f8", "<i2"])
@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
def test_rows_are_read_alike_however_they_are_stored(tmp_path, dtype, storage):
    with h5py.File(tmp_path / "data.h5", "w", userblock_size=512) as file:
        file.create_dataset("features", data=FEATURES, dtype=dtype, **storage)
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["features"] = h5py.ExternalLink("data.h5", "features")
    for name in ("data.h5", "link.h5"):
        bag = read_bag(tmp_path / name)
        assert bool(bag.block) != bool(storage)
        np.testing.assert_array_equal(bag.read(np.array([0, 3])), FEATURES[[0, 3]], strict=True)
        np.testing.assert_array_equal(bag.read(), FEATURES, strict=True)


def test_a_file_that_goes_missing_during_training_is_named(folder):
    bag = read_bag(folder / "a.h5")
    bag.path.unlink()
    with pytest.raises(SlideError, match=r"a\.h5 can no longer be read"):
        bag.read()
