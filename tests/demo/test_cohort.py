import os

import numpy as np
import pandas as pd
import pytest

from hepascope.demo.cohort import EFFECTS, Design, draw_patients, simulate_cohort, slide_count
from hepascope.errors import InputError
from hepascope.stats.cox import cox_table
from hepascope.stats.survival import c_index

SMALL = {"patients": 3, "side_um": 200}


def contents(cohort):
    return {path.name: path.read_bytes() for path in [cohort.clinical, *cohort.slides.iterdir()]}


def test_the_table_has_a_row_for_each_slide(tmp_path):
    calls = []
    cohort = simulate_cohort(tmp_path, patients=10, side_um=200, on_slide=lambda: calls.append(1))
    table = pd.read_csv(cohort.clinical)
    assert table.columns.tolist() == ["patient", "slide", "time_months", "event", "label", "site"]
    assert table.slide.tolist() == sorted(path.stem for path in cohort.slides.iterdir())
    assert len(table) == len(calls) == slide_count(10) == 11
    assert len(set(contents(cohort).values())) == 12
    per_patient = table.drop(columns="slide").drop_duplicates(ignore_index=True)
    pd.testing.assert_frame_equal(per_patient, cohort.truth[per_patient.columns])


def test_outcomes_follow_the_planted_traits_and_not_the_hospital_or_subtype():
    truth = draw_patients(2000, seed=0)
    assert c_index(truth.time_months, truth.event, truth.risk) == pytest.approx(0.8, abs=0.03)
    assert truth.event.mean() == pytest.approx(0.6, abs=0.05)
    assert truth.time_months.min() > 0

    covariates = truth[[*EFFECTS, "steatosis", "hospital"]].assign(icc=truth.label == "ICC")
    table = cox_table(truth.time_months, truth.event, covariates / covariates.std()).query("kind == 'multivariable'")
    assert np.log(table.hazard_ratio).tolist() == pytest.approx([*EFFECTS.values(), 0, 0, 0], abs=0.1)


def test_every_hospital_has_its_share_of_each_subtype():
    truth = draw_patients(100, seed=0)
    counts = pd.crosstab(truth.site, truth.label)
    assert counts.ICC.tolist() == [10, 10, 10]
    assert counts.HCC.tolist() == [24, 23, 23]
    assert (truth.mixed > 0).sum() == 25


def test_files_do_not_depend_on_the_number_of_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    together = simulate_cohort(tmp_path / "three", **SMALL)
    monkeypatch.setattr(os, "cpu_count", lambda: 1)
    assert contents(simulate_cohort(tmp_path / "one", **SMALL)) == contents(together)


def test_a_second_call_draws_only_what_is_missing(tmp_path):
    cohort = simulate_cohort(tmp_path, **SMALL)
    before = contents(cohort)
    lost, kept, _ = sorted(cohort.slides.iterdir())
    lost.unlink()
    os.utime(kept, (0, 0))
    assert contents(simulate_cohort(tmp_path, **SMALL)) == before
    assert kept.stat().st_mtime == 0


def test_other_arguments_leave_nothing_of_the_earlier_cohort(tmp_path):
    simulate_cohort(tmp_path / "used", patients=4, seed=1, side_um=200)
    assert contents(simulate_cohort(tmp_path / "used", **SMALL)) == contents(simulate_cohort(tmp_path / "new", **SMALL))


def test_a_file_that_is_not_simulated_is_never_replaced(tmp_path):
    theirs = tmp_path / "simulated-slides" / "SIM-001-A.tiff"
    theirs.parent.mkdir()
    theirs.write_text("somebody's work")
    with pytest.raises(InputError, match="not a simulated slide"):
        simulate_cohort(tmp_path, **SMALL)
    assert theirs.read_text() == "somebody's work"


def test_an_empty_cohort_is_refused(tmp_path):
    with pytest.raises(InputError, match="0 patients"):
        simulate_cohort(tmp_path, patients=0)


def test_correlated_traits_keep_their_range_and_their_planted_effects():
    truth = draw_patients(2000, 0, Design(icc_share=0, trait_correlation=0.5))
    assert set(truth.label) == {"HCC"}
    assert truth[list(EFFECTS)].corr().loc["necrosis"].tolist() == pytest.approx([1, 0.5, 0.5, -0.5, -0.5], abs=0.06)
    assert sorted(truth.necrosis) == sorted(draw_patients(2000, 0).necrosis)
    table = cox_table(truth.time_months, truth.event, truth[list(EFFECTS)] * 12**0.5).query("kind == 'multivariable'")
    assert np.log(table.hazard_ratio).tolist() == pytest.approx(list(EFFECTS.values()), abs=0.12)
