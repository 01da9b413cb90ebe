import numpy as np
import pandas as pd
import pytest

import hepascope as hs
from hepascope.stats.intervals import Estimate
from hepascope.validation.confounding import SiteCheck


@pytest.fixture
def cohort(make_bags, tmp_path):
    cohort = make_bags(tmp_path, patients=150)
    cohort.table["site"] = [f"<H{number // 25}>" for number in range(150)]
    cohort.save()
    return cohort


@pytest.fixture
def run(cohort, tmp_path):
    def call(**flags):
        defaults = {"task": "survival", "models": "linear", "training": {"inner_folds": 2}}
        return hs.run(cohort.folder, clinical=cohort.clinical, out=tmp_path / "S", **defaults | flags)

    return call


def rewrite_bags(cohort, change):
    for row, patient in enumerate(cohort.table["patient"]):
        tiles = np.load(cohort.folder / f"{patient}.npy")
        np.save(cohort.folder / f"{patient}.npy", change(row, tiles))


def test_an_outcome_that_is_independent_of_site_raises_no_warning(run, cohort):
    del cohort.table["label"]
    cohort.save()
    result = run()
    assert result.metrics["warnings"] == []
    assert "no sign of confounding" in result.metrics["site_verdict"]
    assert list(result.metrics["models"]) == ["linear", "site-only"]
    splits = pd.read_csv(result.folder / "splits.csv", dtype={"patient": str}).merge(cohort.table)
    assert splits.groupby(["protocol", "site"])["fold"].nunique().groupby("protocol").max().to_dict() == {
        "patients": 5,
        "sites": 1,
    }
    assert len(result.predictions.merge(splits)) == len(result.predictions) == 3 * 150
    assert "<H0>" not in result.report.read_text()


@pytest.mark.parametrize("group_by", ["patient", "site"])
def test_a_model_that_has_only_learnt_the_hospital_is_found_out(run, cohort, group_by):
    random, site = np.random.default_rng(0), np.arange(150) // 25
    rewrite_bags(cohort, lambda row, tiles: random.normal(size=tiles.shape) + 2 * np.eye(8)[site[row]])
    cohort.table["time_months"] = np.ceil(30 * random.exponential(np.exp(1.2 * (-1.0) ** site)))
    cohort.table["event"] = (np.arange(150) % 5 > 0).astype(int)
    cohort.save()
    metrics = run(group_by=group_by).metrics
    mixed, held_out = metrics.get("sites_mixed", metrics["models"]), metrics.get("sites_held_out", metrics["models"])
    assert mixed["linear"]["c_index"]["mean"] > 0.65 > 0.57 > held_out["linear"]["c_index"]["mean"]
    assert mixed["linear"]["c_index_within_sites"]["mean"] < 0.6
    assert sum("site alone predicts" in text or "whole sites held out" in text for text in metrics["warnings"]) == 2
    assert metrics["protocol"] == f"{group_by}s"


def test_one_class_for_each_site_and_a_telltale_feature_are_named(run, cohort):
    cohort.table["site"] += cohort.table["label"]
    cohort.save()
    rewrite_bags(cohort, lambda row, tiles: tiles - 9 * (row % 2) * np.eye(8)[5])
    metrics = run(task="subtype").metrics
    warnings, auc = " ".join(metrics["warnings"]), metrics["models"]["linear"]["auc"]
    assert (auc["mean"], auc["low"]) == pytest.approx((1, 0.952), abs=1e-3)  # perfect is not certain
    assert "label and site are inseparable" in warnings
    assert "probable batch artefact" in warnings


def test_sites_cannot_be_held_out_without_sites_or_by_a_split_that_divides_them(run, cohort, tmp_path):
    cohort.table.assign(fold=np.arange(150) % 3)[["patient", "fold"]].to_csv(tmp_path / "split.csv", index=False)
    with pytest.raises(hs.InputError, match="in more than one fold"):
        run(group_by="site", splits=tmp_path / "split.csv")
    cohort.table["site"] = "one"
    cohort.save()
    with pytest.raises(hs.InputError, match="two or more sites"):
        run(group_by="site")


def test_one_large_site_beside_a_small_one_is_not_held_out_and_raises_no_warning(run, cohort):
    cohort.table = cohort.table.drop(columns="label").assign(site=np.where(np.arange(150) < 135, "large", "small"))
    cohort.save()
    metrics = run().metrics
    assert (metrics["warnings"], "no site could be held out" in metrics["site_verdict"]) == ([], True)
    assert "One site holds 90%" in " ".join(run(group_by="site", overwrite=True).metrics["warnings"])


def test_a_primary_model_that_was_not_checked_answers_for_its_worst_part():
    def check(**held_out):
        mixed = {"ensemble": 0.8, "linear": 0.7, "covariance": 0.8, "abmil": 0.55}
        both = ({name: Estimate(c, c - 0.1, c + 0.1) for name, c in each.items()} for each in (mixed, held_out))
        return SiteCheck("C-index", 6, "ensemble", *both, inseparable=False, differ_p=1)

    assert "covariance falls from 0.800 to 0.250" in check(linear=0.7, covariance=0.25).warnings[0]
    assert check(linear=0.7, covariance=0.25, ensemble=0.79).warnings == []
    assert "ensemble itself was not scored both ways" in check(linear=0.7, covariance=0.8, abmil=0.4).verdict
