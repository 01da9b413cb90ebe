import numpy as np
import pandas as pd
import pytest

from hepascope.cohort.matching import build_cohort
from hepascope.cohort.splits import site_splits
from hepascope.errors import InputError
from hepascope.settings import CohortSettings

IDS = list("ABCDEF")


@pytest.fixture
def cohort(tmp_path):
    def build(columns, **flags):
        outcomes = {"patient": IDS, "time_months": [9, 18, 27, 36, 45, 54], "event": [1, 0, 1, 0, 1, 0]}
        pd.DataFrame(outcomes | columns).to_csv(tmp_path / "table.csv", index=False)
        settings = CohortSettings(clinical=tmp_path / "table.csv", task="survival", **flags)
        return build_cohort(pd.DataFrame({"slide": IDS}), settings)

    return build


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Stage I", "stage IIIA", "IVB", "2", "[Discrepancy]", "Ⅱ期"], [1, 3, 4, 2, np.nan, 2]),
        (["T1a", "pT2", "T3", "TX", "T4", ""], [1, 2, 3, np.nan, 4, np.nan]),
        (["<2", "35", "> 1210", "7.5", "NA", "400"], [2, 35, 1210, 7.5, np.nan, 400]),
        (["5%", "20 %", "10%", "80%", "", "1%"], [5, 20, 10, 80, np.nan, 1]),
        (["61岁", "55岁", "70 岁", "48岁", "", "66岁"], [61, 55, 70, 48, np.nan, 66]),
        (["3,5 cm", "10cm", "<1 cm", "2 CM", "-", "4 cm"], [3.5, 10, 1, 2, np.nan, 4]),
        (["+", "-", "-", "++", "", "NA"], ["+", "-", "-", "++", np.nan, np.nan]),
        (["<20", "20-400", ">400", "<20", ">400", "<20"], ["<20", "20-400", ">400", "<20", ">400", "<20"]),
        (
            ["Micro", "None", "micro ", "Micro", "unknown", "Macro"],
            ["Micro", "None", "Micro", "Micro", np.nan, "Macro"],
        ),
    ],
)
def test_a_covariate_is_read_as_people_type_it(cohort, cells, expected):
    np.testing.assert_equal(cohort({"Value": cells}, covariates="value").covariates["value"].tolist(), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "20", "3.5", "see notes", "7", "8"],
        ["I", "II", "III", "I", "II", "late"],
        ["61", "55", "8 months", "48", "7", "66"],
    ],
)
def test_a_stray_text_is_named_and_does_not_turn_numbers_into_categories(cohort, cells):
    with pytest.raises(InputError, match=r"'(see notes|late|8 months)'"):
        cohort({"value": cells}, covariates="value")


def test_measurements_in_two_units_do_not_become_categories(cohort_of):
    rows = [f"P{i},{10 + i},{i % 2},{20 + i} {'mm' if i % 2 else 'cm'}\n" for i in range(14)]
    with pytest.raises(InputError, match="differ in their units, such as '20 cm', '21 mm'"):
        cohort_of([f"P{i}" for i in range(14)], "patient,time_months,event,size\n" + "".join(rows), covariates="size")


@pytest.mark.parametrize("column", ["event", "time_months", "Recurrence", "days_to_death", "tumor_status"])
def test_an_outcome_is_no_covariate(cohort, column):
    with pytest.raises(InputError, match="which is an outcome"):
        cohort(
            {name: [0, 1, 0, 1, 0, 1] for name in ("Recurrence", "days_to_death", "tumor_status")}, covariates=column
        )


def test_columns_and_levels_can_be_renamed(cohort):
    found = cohort({"性别": ["男", "女", "男", "女", "男", "x"]}, covariates="sex=性别", levels="性别:男=M,女=F,x=NA")
    np.testing.assert_equal(found.covariates["sex"].tolist(), ["M", "F", "M", "F", "M", np.nan])


def test_another_endpoint_is_chosen_by_name_and_never_replaced_by_overall_survival(cohort):
    columns = {"DFS_months": [7, 8, 9, 10, 11, 12], "DFS_event": [0, 0, 1, 1, 1, 1]}
    patients = cohort(columns, endpoint="recurrence").patients
    assert (patients["time_months"].tolist(), patients["event"].sum()) == (columns["DFS_months"], 4)
    with pytest.raises(InputError, match="the event of DSS"):
        cohort(columns, endpoint="dss")


def test_the_two_liver_projects_of_tcga_share_hospitals():
    slides = pd.DataFrame({"slide": [f"TCGA-{code}-A001-01Z-00-DX1" for code in ("05", "DD", "W5")]})
    sites = build_cohort(slides, CohortSettings()).patients["site"].tolist()
    assert sites == ["05", "Mayo Clinic Rochester", "Mayo Clinic Rochester"]


def test_whole_sites_are_held_out_with_each_class_in_each_fold():
    sites = np.repeat(np.arange(20), np.random.default_rng(0).integers(3, 30, 20))
    patients = pd.DataFrame({"site": sites.astype(str), "label": np.where(sites % 2, "HCC", "ICC")}, dtype=object)
    patients.loc[0, "site"] = None
    patients = patients.rename(index=str)
    splits = site_splits(patients, 5, 2, seed=0).join(patients, on="patient")
    assert (splits.groupby(["repeat", "site"])["fold"].nunique() == 1).all()
    assert splits.loc[splits["fold"] < 0, "patient"].tolist() == ["0", "0"]
    counts = splits[splits["fold"] >= 0].groupby(["repeat", "fold", "label"]).size()
    assert (len(counts), counts.min() > 15) == (20, True)
    assert splits.groupby("repeat")["fold"].agg(tuple).nunique() == 2


def test_two_digits_are_no_stage(cohort):
    with pytest.raises(InputError, match="should hold numbers, but has '3a'"):
        cohort({"x": ["11", "21", "32", "12", "41", "3a"]}, covariates="x")
    assert list(cohort({"x": ["IB1", "IA2", "2", "3a", "IV", "I"]}, covariates="x").covariates["x"]) == [
        1,
        1,
        2,
        3,
        4,
        1,
    ]


def test_one_name_for_two_covariates_is_refused(cohort):
    with pytest.raises(InputError, match="the name 'n' twice"):
        cohort({"x": range(6), "y": range(6)}, covariates="n=x,n=y")


def test_levels_may_swap_in_a_column_of_any_name(cohort):
    found = cohort({"self": list("xyxyzz")}, covariates="self", levels="self:x=y,y=x")
    assert list(found.covariates["self"]) == list("yxyxzz")
