import numpy as np

from hepascope.features.bags import Bag
from hepascope.models.cases import Case
from hepascope.models.familiarity import Familiarity


def slides(count, tiles, random):
    """Features whose variances fall off as an encoder's do, and whose mean is noisier in a small bag."""
    spectrum = np.random.default_rng(0).normal(size=(60, 60)) / np.arange(1, 61)[:, None]
    means = random.normal(size=(count, 60)) @ spectrum * np.sqrt(1 + 1 / tiles)
    return [Case((Bag(None, None, tiles, mean, mean, None, slice(None)),)) for mean in means]


def test_the_limit_holds_where_the_added_variance_depends_on_the_cohorts_size():
    random = np.random.default_rng(1)
    shares = [
        np.mean(Familiarity.fit(slides(130, 50, random)).distances(slides(500, 50, random)) > 1) for _ in range(12)
    ]
    assert 0.03 < np.mean(shares) < 0.065


def test_a_small_bag_is_not_far_for_being_small():
    random = np.random.default_rng(1)
    assert np.mean(Familiarity.fit(slides(300, 100, random)).distances(slides(500, 2, random)) > 1) < 0.1
