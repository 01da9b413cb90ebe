"""Nothing about a test patient may reach the model that scores their fold."""

import numpy as np
import pandas as pd
import pytest

import hepascope as hs


@pytest.fixture(params=["survival", "subtype"])
def study(request, bags, quick, tmp_path):
    """A function that runs a fresh study on fixed splits, and gives its predictions by patient and model."""
    bags.table["fold"] = np.arange(60) % 3
    bags.table["age"] = np.random.default_rng(0).normal(60, 9, 60).round() + 9 * bags.table["event"]
    bags.table.loc[bags.table["label"] == "ICC", "age"] -= 9
    bags.save()
    bags.table[["patient", "fold"]].to_csv(tmp_path / "splits.csv", index=False)

    def run(name):
        settings = {"clinical": bags.clinical, "task": request.param, "splits": tmp_path / "splits.csv", **quick}
        result = hs.run(bags.folder, out=tmp_path / name, covariates="age", **settings)
        return result.predictions.set_index(["patient", "model", "fold"]).filter(regex="^(risk|p_|survival_1y)")

    return run


def changed(before, after):
    return (before != after).any(axis="columns").rename("changed").reset_index()


def test_a_folds_outcomes_change_only_the_other_folds_predictions(study, bags):
    before = study("before")
    own = bags.table["fold"] == 0
    bags.table.loc[own, "time_months"] = 500 - bags.table.loc[own, "time_months"]
    bags.table.loc[own, "event"] = 1 - bags.table.loc[own, "event"]
    bags.table.loc[own, "label"] = ["HCC"] * 17 + ["ICC"] * 3
    bags.save()
    rows = changed(before, study("after"))
    pd.testing.assert_series_equal(rows["changed"], rows["fold"] != 0, check_names=False)


def test_a_test_patients_features_and_covariates_leave_their_fold_mates_unchanged(study, bags):
    before = study("before")
    np.save(bags.folder / "000.npy", np.random.default_rng(1).normal(2, 3, (700, 8)))
    bags.table.loc[0, "age"] = 20
    bags.save()
    rows = changed(before, study("after"))
    expected = (rows["fold"] != 0) | (rows["patient"] == "000")
    pd.testing.assert_series_equal(rows["changed"], expected, check_names=False)
