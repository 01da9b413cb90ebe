import numpy as np
import pytest

from hepascope.errors import InputError
from hepascope.tissue import patterns
from hepascope.tissue.maps import map_from_features
from hepascope.tissue.patterns import find_patterns

TISSUES = [0, 2, 4, 5]


@pytest.fixture
def cohort(write_tiles):
    """Slides of very unequal make-up, some of one tissue, whose stains lie further apart than their tissues."""
    rng = np.random.default_rng(0)
    truth = [rng.choice(TISSUES, (10, 10), p=rng.dirichlet([1] * 4)) for _ in range(10)]
    truth += [np.full((10, 10), tissue) for tissue in (0, 0, 0, 2, 2, 2)]
    return [write_tiles(f"s{i}", labels, stain=8 * rng.standard_normal(2)) for i, labels in enumerate(truth)], truth


def test_patterns_follow_tissue_and_not_stain(cohort):
    paths, truth = cohort
    classifier = find_patterns(paths, count=4)
    found = np.ravel([map_from_features(classifier, path).labels for path in paths])
    assert len(set(zip(found, np.ravel(truth), strict=True))) == len(set(found)) == 4
    assert classifier.classes == ("empty", "pattern 1", "pattern 2", "pattern 3", "pattern 4")
    assert not classifier.finds("tumour")
    assert (np.diff(np.bincount(found)[1:]) <= 0).all()


@pytest.mark.parametrize("tissue", TISSUES)
def test_a_new_slide_of_one_tissue_and_another_stain_gets_that_one_pattern(cohort, write_tiles, tissue):
    classifier = find_patterns(cohort[0], count=4)
    expected = map_from_features(classifier, write_tiles("plain", [[tissue]])).labels.item()
    new = map_from_features(classifier, write_tiles("new", np.full((8, 8), tissue), stain=(-12, 12)))
    assert (new.labels == expected).all()


def test_the_same_slides_in_any_order_give_the_same_classifier(cohort):
    assert find_patterns(cohort[0], count=5).id == find_patterns(cohort[0][::-1], count=5).id
    assert find_patterns(cohort[0], count=5).id != find_patterns(cohort[0][1:], count=5).id


def test_the_edges_of_thin_cores_do_not_take_the_patterns():
    rng = np.random.default_rng(0)
    tissue, is_edge = rng.integers(3, size=600), np.arange(600) < 150
    tiles = rng.normal(0, 0.1, (600, 2))
    tiles[:, 0] += 1.5 * tissue
    tiles[:, 1] += is_edge * rng.choice([-2, 2], 600)  # glass on one side or the other

    def tissues_told_apart(edges):
        weight, bias = patterns.fit_patterns([tiles], edges, 3, seed=0)
        found = (tiles @ weight + bias).argmax(axis=1)
        return len({np.bincount(found[~is_edge & (tissue == kind)]).argmax() for kind in range(3)})

    assert tissues_told_apart(is_edge) == 3 > tissues_told_apart(np.zeros(600, bool))


def test_an_edge_tile_lacks_a_neighbour():
    xy = np.array([(x, y) for x in range(5, 9) for y in range(3) if (x, y) != (8, 1)]) + 0.01
    assert xy[~patterns.at_edge(xy)].round().tolist() == [[6, 1]]


def test_one_slide_is_enough(cohort):
    found = map_from_features(find_patterns(cohort[0][:1]), cohort[0][0])
    assert np.count_nonzero(found.counts) == 12


def test_no_more_than_the_limit_is_read(cohort, monkeypatch):
    monkeypatch.setattr(patterns, "MAX_TILES", 320)
    samples, *_ = patterns._sample(cohort[0], seed=0)
    assert [len(sample) for sample in samples] == [20] * 16


def test_what_cannot_be_clustered_is_refused(cohort, write_tiles):
    with pytest.raises(InputError, match="36 different tiles"):
        find_patterns([write_tiles("small", np.zeros((3, 3), int))])
    with pytest.raises(InputError, match="No slide"):
        find_patterns([])
    with pytest.raises(InputError, match="one encoder"):
        find_patterns([*cohort[0], write_tiles("z", [[0]], encoder="dinov2-small")])
    with pytest.raises(InputError, match="NaN"):
        find_patterns([*cohort[0], write_tiles("nan", [[0]], stain=(np.nan, 0))])
    with pytest.raises(InputError, match="2 to 12"):
        find_patterns(cohort[0], count=13)
