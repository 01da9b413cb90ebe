import numpy as np
import pytest
import shapely

from hepascope.demo.cohort import Design, simulate_cohort
from hepascope.demo.layout import Tissue
from hepascope.demo.outlines import outline_slides
from hepascope.demo.slide import simulate_slide
from hepascope.slides.annotations import read_annotations


@pytest.mark.parametrize("core_um", [None, 200])
def test_the_outlines_lie_on_the_tissue_that_was_drawn(tmp_path, core_um):
    cohort = simulate_cohort(tmp_path, patients=2, side_um=500, design=Design(core_um=core_um))
    (file,) = outline_slides(cohort, 1).iterdir()
    classes = simulate_slide(tmp_path / "again.tiff", **cohort.drawn_with[cohort.slides / f"{file.stem}.tiff"]).classes
    y_px, x_px = 2 * np.indices(classes.shape)[:, ::5, ::5] + 1
    outlined = np.full(x_px.shape, Tissue.EMPTY)
    for name, area in read_annotations(file).items():
        outlined[shapely.contains_xy(area, x_px, y_px)] = Tissue[name.upper()]
    assert (outlined == classes[::5, ::5]).mean() > 0.9
