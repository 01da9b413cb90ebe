"""Cohorts that are too small or too uniform for some statistic still get all the others."""

import numpy as np
import pandas as pd
import pytest

import hepascope as hs


@pytest.fixture
def validate(bags, make_bags, quick, tmp_path):
    def call(task, patients):
        hs.run(bags.folder, clinical=bags.clinical, task=task, models="linear", out=tmp_path / "S", **quick)
        second = make_bags(tmp_path / "second", patients, classes=("HCC",), seed=1)
        return hs.predict(tmp_path / "S", second.folder, clinical=second.clinical, out=tmp_path / "P", own_ids=True)

    return call


def test_a_second_cohort_of_one_class_has_a_recall_and_no_auc(validate):
    result = validate("subtype", patients=12)
    scores = result.metrics["models"]["linear"]
    assert scores["recall_HCC"]["mean"] == (result.predictions["predicted"] == "HCC").mean()
    assert "auc" not in scores


def test_covariates_that_no_tested_patient_has_leave_the_others_to_adjust_for(bags, quick, tmp_path):
    is_tested = np.arange(60) >= 30
    only_in_training = pd.DataFrame({"sex": ["M", "F"] * 30, "afp": np.arange(60.0)})[~is_tested]
    bags.table = bags.table.join(only_in_training).assign(age=40 + np.arange(60) % 30)
    bags.save()
    splits = tmp_path / "folds.csv"
    bags.table[["patient"]].assign(fold=np.where(is_tested, np.arange(60) % 2, -1)).to_csv(splits, index=False)
    flags = {"task": "survival", "models": "linear", "covariates": "sex,afp,age", "splits": splits, **quick}
    metrics = hs.run(bags.folder, clinical=bags.clinical, out=tmp_path / "S", **flags).metrics
    adjusted = next(row for row in metrics["hazard_ratios"] if row["adjusted_for"] == "covariates")
    assert (adjusted["terms"], adjusted["patients"]) == ("age, per SD", 30)
    assert adjusted["low"] > 1
