import numpy as np
import pytest

from hepascope.errors import InputError, SlideError, UnsuitableSlideError
from hepascope.settings import TileSettings
from hepascope.slides.stain import TARGET
from hepascope.tissue.classes import CLASSES, PATTERNS
from hepascope.tissue.pool import load_pool, write_pool
from hepascope.tissue.sampling import category_slots, draw_stacks, example_tiles, read_stack, sample_stack

AS_IT_IS = TARGET.model_copy(update={"stains_found": 0})
TILES = TileSettings(size_px=32)


@pytest.fixture
def pool_of(tmp_path, as_map, as_slide):
    def build(counts, blue=0, classes=CLASSES, stain=AS_IT_IS):
        """A tile's red tells its class, and its blue its slide."""
        labels = np.repeat(list(counts), list(counts.values()))
        labels = np.pad(labels, (0, -len(labels) % 40), constant_values=classes.index("empty")).reshape(-1, 40)
        cells = np.pad(np.dstack([30 * labels, 0 * labels + 100, 0 * labels + blue]), ((1, 0), (2, 0), (0, 0)))
        slide = as_slide(cells.astype(np.uint8).repeat(32, axis=0).repeat(32, axis=1))
        path = slide.path.with_suffix(".h5")
        write_pool(path, slide, as_map(labels, 16, origin_um=(32, 16), classes=classes), stain, TILES)
        return load_pool(path)

    return build


def classes_shown(tiles):
    return np.rint(tiles[..., 0].mean(axis=(1, 2)) / 30).astype(int).tolist()


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([50, 30, 15, 5], [14, 8, 4, 1]),
        ([10] * 8, [4, 4, 4, 3, 3, 3, 3, 3]),
        ([3, 0, 97], [0, 0, 27]),
        ([20, 6, 1], [20, 6, 1]),
    ],
)
def test_slots_are_floors_and_the_rest_goes_to_the_largest(counts, expected):
    assert category_slots(np.array(counts), 27).tolist() == expected


def test_slots_always_add_up_and_fit():
    rng = np.random.default_rng(0)
    for counts in rng.integers(0, 9, (300, 8)):
        total = rng.integers(1, counts.sum() + 1)
        slots = category_slots(counts, total)
        assert slots.sum() == total
        assert (slots <= counts).all()


def test_the_pool_is_bounded_and_keeps_rare_classes(pool_of):
    pool = pool_of({0: 70, 1: 200, 4: 3, 5: 900, 7: 27})
    assert np.bincount(pool.labels).tolist() == [64, 0, 0, 0, 3, 230, 0, 8]
    assert pool.counts.tolist() == [70, 0, 0, 0, 3, 900, 0, 27]
    assert classes_shown(pool.read(np.arange(305)[::-1])) == pool.labels[::-1].tolist()


def test_pooled_tiles_are_normalised(pool_of):
    dim = AS_IT_IS.model_copy(update={"glass": (200, 200, 200)})
    assert pool_of({5: 1}, stain=dim).read([0])[0, 5, 5] == pytest.approx([191, 127, 1], abs=2)


def test_the_fst_is_tile_after_tile_sorted_by_class(pool_of):
    stack = sample_stack([pool_of({5: 50, 0: 30, 1: 200, 7: 15, 2: 5})], np.random.default_rng(0))
    assert classes_shown(stack.tiles) == stack.labels.tolist() == [0] * 8 + [2] + [5] * 14 + [7] * 4
    assert (stack.fst.shape, stack.repeats) == ((81, 32, 32), 0)
    assert np.array_equal(stack.fst[3 * 8 + 1], stack.tiles[8, ..., 1])


def test_random_sampling_follows_the_slide_and_not_the_pool(pool_of):
    pool, rng = pool_of({0: 64, 5: 1216}), np.random.default_rng(0)
    shares = [np.mean(sample_stack([pool], rng, 36, "random").labels == 0) for _ in range(60)]
    assert np.mean(shares) == pytest.approx(0.05, abs=0.015)
    assert np.std(shares) > 0


def test_a_patients_slides_count_by_their_tissue(pool_of):
    pools, rng = [pool_of({0: 200, 2: 200}), pool_of({0: 1600}, blue=200)], np.random.default_rng(0)
    stacks = [sample_stack(pools, rng, 20) for _ in range(30)]
    assert all(classes_shown(stack.tiles) == [0] * 18 + [2] * 2 for stack in stacks)
    assert np.mean([stack.tiles[:, 0, 0, 2] > 100 for stack in stacks]) == pytest.approx(0.8, abs=0.05)
    first, second = (sample_stack(pools, np.random.default_rng(1)).fst for _ in range(2))
    assert np.array_equal(first, second)


@pytest.mark.parametrize(("sampler", "repeats"), [("category", 22), ("random", 22), ("tumour", 24)])
def test_too_few_tiles_are_repeated_and_counted(pool_of, sampler, repeats):
    stack = sample_stack([pool_of({0: 3, 5: 2})], np.random.default_rng(0), 27, sampler)
    assert (len(stack.tiles), stack.repeats) == (27, repeats)
    assert set(classes_shown(stack.tiles)) == ({0} if sampler == "tumour" else {0, 5})


def test_what_cannot_be_sampled_is_explained(pool_of, tmp_path):
    rng = np.random.default_rng(0)
    with pytest.raises(UnsuitableSlideError, match="No tile of slide-0 is classed as tumour"):
        sample_stack([pool_of({5: 30})], rng, sampler="tumour")
    with pytest.raises(InputError, match="hepascope teach"):
        sample_stack([pool_of({1: 30}, classes=("empty", *PATTERNS))], rng, sampler="tumour")
    with pytest.raises(InputError, match="category, random or tumour"):
        sample_stack([pool_of({5: 30})], rng, sampler="tumor")
    with pytest.raises(UnsuitableSlideError, match="every tile"):
        pool_of({1: 30})
    with pytest.raises(SlideError, match="missing or damaged"):
        load_pool(tmp_path / "absent.h5")


def test_examples_are_of_one_class_and_from_large_and_small_slides_alike(pool_of):
    pools = [pool_of({2: 40, 4: 2}), pool_of({2: 1200}, blue=200), pool_of({5: 40})]
    tiles = example_tiles(pools, "fibrosis")
    assert classes_shown(tiles) == [2] * 32
    assert 8 <= np.count_nonzero(tiles[:, 0, 0, 2] > 100) <= 24
    assert (len(example_tiles(pools, "necrosis")), len(example_tiles(pools, "reaction"))) == (2, 0)


@pytest.mark.parametrize("sampler", ["category", "random", "tumour"])
def test_stacks_drawn_together_differ_and_each_is_sorted_without_repeats(pool_of, sampler):
    pools = [pool_of({0: 40, 2: 9}), pool_of({0: 20, 5: 50})]
    stacks = [read_stack(pools, rows) for rows in draw_stacks(pools, np.random.default_rng(0), 9, sampler, stacks=6)]
    assert all(classes_shown(stack.tiles) == sorted(stack.labels) and not stack.repeats for stack in stacks)
    assert len(np.unique(draw_stacks(pools, np.random.default_rng(0), 9, sampler, stacks=6), axis=0)) == 6
