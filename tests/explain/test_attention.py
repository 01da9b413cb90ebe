from types import SimpleNamespace

import numpy as np
import pytest

from hepascope.explain.attention import attention_heat, window_table
from hepascope.nuclei.windows import WINDOW_UM


def table(places, attention):
    """`places` are columns and rows, in windows."""
    return window_table(SimpleNamespace(xy_um=np.array(places) * WINDOW_UM, nuclei_path=None), np.array(attention))


def at(heat, place):
    column, row = ((np.add(place, 0.5) * WINDOW_UM - heat.origin_um) // heat.cell_um).astype(int)
    return heat.values[row, column]


@pytest.mark.parametrize(("windows", "top"), [(1, 1), (10, 1), (11, 2), (30, 3)])
def test_the_top_tenth_is_rounded_up(windows, top):
    rows = table([(column, 0) for column in range(windows)], np.arange(windows))
    assert rows.loc[rows["is_top"], "window"].tolist() == list(range(windows))[::-1][:top]


def test_ranks_spread_over_the_whole_scale_however_peaked_the_attention():
    heat = attention_heat(table([(column, 0) for column in range(10)], 1e-3 ** np.arange(10) ** 0.2), "")
    assert np.quantile(heat.values, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.02)


@pytest.mark.parametrize("places", [[(3, 4)], [(0, 0), (1, 0), (1, 1), (5.3, 2.6), (5.9, 2.7)]])
def test_even_attention_shows_no_pattern_at_edges_or_where_windows_overlap(places):
    heat = attention_heat(table(places, [1 / len(places)] * len(places)), "")
    assert set(heat.values[~np.isnan(heat.values)]) == {0.5}


def test_a_lone_window_off_the_grid_keeps_its_place_and_is_not_cooled_by_the_glass_around_it():
    block = [(column, row) for column in range(3) for row in range(3)]
    heat = attention_heat(table([*block, (9.4, 1.7)], [0.09] * 9 + [0.19]), "")
    assert all(at(heat, place) > 0.9 for place in [(9.0, 1.3), (9.8, 2.1)])
    assert np.isnan([at(heat, (8.8, 1.7)), at(heat, (9.4, 1.1))]).all()
