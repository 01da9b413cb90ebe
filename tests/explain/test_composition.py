import numpy as np
import pandas as pd
import pytest
from scipy.stats import kruskal

from hepascope.explain.composition import NUCLEUS_COLOURS, compare_groups, composition
from hepascope.nuclei.instances import TYPES

COUNTS = pd.DataFrame([[30, 20, 10, 0, 40, 900], [0, 0, 0, 0, 0, 5]], columns=TYPES)


def test_tumour_and_epithelial_are_one_group_unless_the_network_tells_them_apart():
    rest = {"nuclei": 100, "inflammatory": 0.2, "stromal": 0.1, "dead": 0}
    assert composition(COUNTS, tells_tumour=False).loc[0].to_dict() == rest | {"tumour or epithelial": 0.7}
    assert composition(COUNTS, tells_tumour=True).loc[0].to_dict() == rest | {"tumour": 0.3, "epithelial": 0.4}


def test_no_nuclei_give_no_shares_in_place_of_zeros():
    assert composition(COUNTS, tells_tumour=True).loc[1].dropna().to_dict() == {"nuclei": 0}


def test_every_type_has_a_colour_of_its_own():
    assert len({NUCLEUS_COLOURS[name] for name in TYPES}) == len(TYPES)


def test_holm_counts_the_types_that_can_be_tested_and_tiny_groups_are_left_out():
    group = pd.Series(list("aaaaabbbbbcccccd"))
    shares = pd.DataFrame({"apart": np.arange(16.0), "alike": np.arange(16.0) % 4, "absent": 0.0})
    tests = compare_groups(shares, group).set_index("type")
    apart, alike = (kruskal(*shares[name].to_numpy()[:15].reshape(3, 5)).pvalue for name in ("apart", "alike"))
    assert tests.loc["apart"].tolist() == pytest.approx([12.5, apart, 2 * apart])
    assert tests.loc["alike", "p_holm"] == pytest.approx(alike)
    assert tests.loc["absent"].isna().all()


@pytest.mark.parametrize("groups", ["a", "aaaa", "aaab"])
def test_too_few_patients_give_no_test(groups):
    shares = pd.DataFrame({"dead": np.arange(len(groups), dtype=float)})
    assert compare_groups(shares, pd.Series(list(groups)))["p"].isna().all()
