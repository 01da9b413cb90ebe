from dataclasses import replace

import numpy as np
import pytest

from hepascope.demo.layout import Tissue, Traits, draw_layout
from hepascope.errors import InputError

NOTHING = Traits(necrosis=0, central_fibrosis=0, edge_fibrosis=0, inflammation=0, steatosis=0)


def layout(seed=0, traits=NOTHING, **planted):
    return draw_layout(np.random.default_rng(seed), 100, replace(traits, **planted))


def test_classes_are_in_pathfinders_order():
    names = "tumour empty fibrosis inflammation necrosis normal reaction steatosis"
    assert [Tissue(value).name.lower() for value in range(8)] == names.split()


@pytest.mark.parametrize(
    ("trait", "kind"),
    [
        ("necrosis", Tissue.NECROSIS),
        ("central_fibrosis", Tissue.FIBROSIS),
        ("edge_fibrosis", Tissue.FIBROSIS),
        ("inflammation", Tissue.INFLAMMATION),
        ("steatosis", Tissue.STEATOSIS),
    ],
)
def test_a_class_grows_in_proportion_to_its_trait(trait, kind):
    none, half, full = ((layout(**{trait: value}).classes == kind).sum() for value in (0, 0.5, 1))
    assert none == 0
    assert full > 500
    assert half == pytest.approx(full / 2, abs=1)


@pytest.mark.parametrize("seed", range(5))
def test_central_fibrosis_lies_deep_in_the_nodule_and_edge_fibrosis_on_its_border(seed):
    central, edge = layout(seed, central_fibrosis=0.6), layout(seed, edge_fibrosis=0.6)
    assert np.quantile(central.nodule_depth[central.classes == Tissue.FIBROSIS], 0.05) > 0.1
    assert abs(edge.nodule_depth[edge.classes == Tissue.FIBROSIS]).max() < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_every_class_survives_the_fullest_slide_inside_a_rim_of_glass(seed):
    classes = layout(seed, Traits(1, 1, 1, 1, 1)).classes
    assert set(classes.flat) == set(Tissue)
    assert (classes[[0, -1]] == Tissue.EMPTY).all()
    assert (classes[:, [0, -1]] == Tissue.EMPTY).all()


def test_a_mixed_tumour_has_the_stated_share_of_the_other_subtype():
    mixed = layout(mixed=0.3)
    assert mixed.other_subtype[mixed.classes == Tissue.TUMOUR].mean() == pytest.approx(0.3, abs=0.001)


@pytest.mark.parametrize("value", [-0.1, 30, np.nan])
def test_a_trait_outside_its_range_is_refused(value):
    with pytest.raises(InputError, match=r"necrosis .* from 0 to 1"):
        Traits(necrosis=value)


@pytest.mark.parametrize("seed", range(5))
def test_a_needle_biopsy_has_tumour_at_one_end_and_liver_at_the_other(seed):
    classes = draw_layout(np.random.default_rng(seed), (40, 280), NOTHING).classes
    ends = [(end[end != Tissue.EMPTY] == Tissue.TUMOUR).mean() for end in (classes[:, :70], classes[:, -70:])]
    assert sorted(ends) == [0, 1]
