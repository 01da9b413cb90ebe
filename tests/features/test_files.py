import os
import pickle

import h5py
import numpy as np
import pytest
import torch

from hepascope.errors import SlideError, UnsuitableSlideError
from hepascope.features.bags import read_bag
from hepascope.features.files import holds_only_coordinates, open_features, read_tumour
from hepascope.features.space import FeatureSpace

FEATURES = np.random.default_rng(0).normal(3, 2, (20, 6)).astype(np.float16).astype(np.float32)
COORDS = 256 * np.column_stack(np.divmod(np.arange(20), 5))


def h5(path, root=None, attributes=None, **datasets):
    with h5py.File(path, "w") as file:
        file.attrs.update(root or {})
        for name, data in datasets.items():
            file.create_dataset(name, data=data).attrs.update((attributes or {}).get(name, {}))


def declared(shape):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("features", shape, np.float32, chunks=True)

    return write


TRIDENT = {"features": {"encoder": "uni_v1"}, "coords": {"patch_size": 256, "target_magnification": 20, "name": "None"}}
STAMP = {"extractor": "virchow2", "unit": "um", "tile_size_um": 256.0, "tile_size_px": 224}
LAYOUTS = {
    "trident.h5": (
        lambda path: h5(path, attributes=TRIDENT, features=FEATURES, coords=COORDS),
        {"encoder": "uni_v1", "tile_px": 256, "magnification": 20},
        True,
    ),
    "trident-unstated.h5": (
        lambda path: h5(path, attributes={"features": {"encoder": "None"}}, features=FEATURES, coords=COORDS),
        {},
        True,
    ),
    "trident.pt": (lambda path: torch.save(FEATURES, path), {}, False),
    "clam.h5": (lambda path: h5(path, features=FEATURES, coords=COORDS.astype(np.int32)), {}, True),
    "clam.pt": (lambda path: torch.save(torch.tensor(FEATURES), path), {}, False),
    "stamp.h5": (
        lambda path: h5(path, STAMP, feats=FEATURES.astype(np.float16), coords=COORDS.astype(np.float32)),
        {"encoder": "virchow2", "tile_px": 224, "tile_um": 256},
        True,
    ),
    "stamp-bare.h5": (lambda path: h5(path, patch_embeddings=FEATURES), {}, False),
    "batched.h5": (lambda path: h5(path, features=FEATURES[None], coords=COORDS[None]), {}, True),
    "named.pt": (lambda path: torch.save({"features": torch.tensor(FEATURES), "coords": COORDS}, path), {}, True),
    "plain.npy": (lambda path: np.save(path, FEATURES.astype(np.float64)), {}, False),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("spare_bytes", [0, 10**6])
def test_every_layout_gives_the_same_bag(tmp_path, name, spare_bytes):
    write, facts, has_coordinates = LAYOUTS[name]
    write(tmp_path / name)
    bag = read_bag(tmp_path / name, spare_bytes)
    assert bag.space == FeatureSpace(width=6, **facts)
    assert (bag.kept is not None) == bool(spare_bytes)
    np.testing.assert_array_equal(bag.read(), FEATURES)
    np.testing.assert_array_equal(bag.read(np.array([2, 7])), FEATURES[[2, 7]])
    np.testing.assert_allclose([bag.mean, bag.variance], [FEATURES.mean(0), FEATURES.var(0)], rtol=1e-5)
    with open_features(tmp_path / name) as file:
        assert (file.coords is not None) == has_coordinates


def test_a_slide_embedding_is_a_bag_of_one(tmp_path):
    h5(tmp_path / "a.h5", features=FEATURES[0], coords=COORDS)
    np.testing.assert_array_equal(read_bag(tmp_path / "a.h5").read(), FEATURES[:1])


@pytest.mark.parametrize("shape", [(0,), (0, 6)])
def test_a_slide_without_tiles_is_skipped(tmp_path, shape):
    h5(tmp_path / "a.h5", features=np.empty(shape), coords=np.empty(0))
    with pytest.raises(UnsuitableSlideError, match="no tiles"):
        read_bag(tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.h5", lambda path: h5(path, coords=COORDS), "holds coords, and none of features"),
        ("a.h5", lambda path: h5(path, features=FEATURES, coords=COORDS[:3]), "20 tiles, but coordinates"),
        ("a.h5", lambda path: path.write_bytes(b"cut"), "not a readable feature file"),
        ("a.npy", lambda path: np.save(path, np.where(FEATURES > 6, np.nan, FEATURES)), "NaN"),
        ("a.npy", lambda path: np.save(path, np.zeros((2, 3, 4))), r"shape \(2, 3, 4\)"),
        ("a.npy", lambda path: np.save(path, np.array([{"features": 1}])), "not a readable feature file"),
        ("a.npy", lambda path: np.save(path, np.array([["a"]])), "array of numbers"),
        ("a.pt", lambda path: path.write_bytes(b""), "is damaged"),
        ("a.pt", lambda path: torch.save(torch.eye(3).to_sparse(), path), "a.pt"),
        ("a.h5", lambda path: h5(path, features=FEATURES, **{"coords/x": COORDS}), "not a readable feature file"),
        ("a.h5", declared((10**12, 384)), "past the limit of 5,000,000 tiles"),
        ("a.h5", declared((1, 10**9, 384)), "past the limit"),
        ("a.h5", declared((10**11,)), "past the limit"),
    ],
)
def test_a_bad_file_fails_with_its_cause(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(SlideError, match=message):
        read_bag(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.pt", lambda path, value: torch.save({"features": value}, path)),
        ("a.pt", lambda path, value: torch.save(value, path, _use_new_zipfile_serialization=False)),
        ("a.pt", lambda path, value: torch.save(np.array([value]), path)),
        ("a.npy", lambda path, value: np.save(path, np.array([value]))),
        ("a.npy", lambda path, value: path.write_bytes(pickle.dumps(value))),
    ],
)
def test_a_pickled_feature_file_cannot_run_code(tmp_path, name, write):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write(tmp_path / name, MakesAFolder())
    with pytest.raises(SlideError, match=name):
        read_bag(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_damaged_file_among_the_coordinates_is_left_to_fail_alone(tmp_path):
    (tmp_path / "patches").mkdir()
    h5(path := tmp_path / "patches" / "a.h5", coords=COORDS)
    assert holds_only_coordinates(path)
    path.write_bytes(path.read_bytes()[:600])
    assert not holds_only_coordinates(path)


def test_spaces_differ_only_in_what_both_state():
    bare, uni = FeatureSpace(width=4), FeatureSpace(width=4, encoder="uni", tile_px=256)
    ours = FeatureSpace(width=4, encoder="uni", identity="abc")
    assert bare.mismatch(uni) is None
    assert ours.mismatch(ours.model_copy(update={"encoder": "my-folder"})) is None
    assert "5 values per tile" in bare.mismatch(FeatureSpace(width=5))
    assert "phikon against uni" in uni.mismatch(FeatureSpace(width=4, encoder="phikon"))
    assert "512 against 256" in uni.mismatch(FeatureSpace(width=4, tile_px=512))
    assert "another tool's uni" in ours.mismatch(uni)


def test_a_damaged_tumour_is_refused_and_not_taken_for_none(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("tumour", data=np.ones((2, 3), bool))
        stored.attrs.update(mpp=10, origin_um=(0, 0))
        header = h5py.h5o.get_info(stored.id).addr
    assert read_tumour(path).area_um2 == 600
    with path.open("r+b") as damaged:
        damaged.seek(header)
        damaged.write(bytes(4))
    with pytest.raises(SlideError, match=r"file of views.*damaged"):
        read_tumour(path)
