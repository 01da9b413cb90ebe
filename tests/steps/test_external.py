import shutil

import numpy as np
import pandas as pd
import pytest

import hepascope as hs
from hepascope.stats.survival import c_index

MAPPED = {"covariates": "stage=分期,sex=Gender", "levels": "Gender:男=m,女=F", "time": "随访", "time_unit": "months"}


def with_covariates(cohort, seed):
    """Stage shortens survival on top of what the bags say."""
    random, table = np.random.default_rng(seed), cohort.table
    stage = random.integers(3, size=len(table))
    table["time_months"] *= 0.5**stage
    table["stage"], table["sex"] = np.array(["I", "II", "III"])[stage], random.choice(["M", "F"], len(table))
    cohort.save()
    return cohort


@pytest.fixture(scope="module")
def study(make_bags, quick, tmp_path_factory):
    root = tmp_path_factory.mktemp("development")
    cohort = with_covariates(make_bags(root, patients=120), 0)
    flags = {"task": "survival", "models": "linear", "covariates": "stage,sex", **quick}
    return cohort, hs.run(cohort.folder, clinical=cohort.clinical, out=root / "S", **flags)


@pytest.fixture
def second(make_bags, tmp_path):
    """A hospital with its own ids and column names, whose patients live three times as long."""
    cohort = with_covariates(make_bags(tmp_path, patients=100, seed=1), 1)
    for path in list(cohort.folder.iterdir()):
        path.rename(path.with_name(f"B{path.name}"))
    table = cohort.table.assign(
        patient="B" + cohort.table["patient"], sex=cohort.table["sex"].map({"M": "男", "F": "女"})
    )
    table["time_months"] *= 3
    cohort.table = table.rename(columns={"stage": "分期", "sex": "Gender", "time_months": "随访"})
    cohort.save()
    return cohort


def test_covariates_add_two_models_a_paired_difference_and_adjusted_hazard_ratios(study):
    metrics = study[1].metrics
    scores = {name: own["c_index"]["mean"] for name, own in metrics["models"].items()}
    assert scores["ensemble+clinical"] > max(scores["ensemble"], scores["clinical"]) > scores["clinical"] > 0.55
    (gain,) = (each for each in metrics["comparisons"] if each["model"] == "ensemble+clinical")
    assert gain["mean"] == pytest.approx(scores["ensemble+clinical"] - scores["clinical"])
    alone, adjusted = (each for each in metrics["hazard_ratios"] if each["covariate"] == "Risk, per SD")
    assert (adjusted["terms"].split(", ")[0], adjusted["hazard_ratio"] > alone["hazard_ratio"] > 1) == ("stage", True)


def test_a_second_cohort_validates_every_model_frozen_and_can_recalibrate_a_copy(study, second, tmp_path):
    trained = study[1].folder
    second.table.loc[0, "随访"] = None
    second.table.drop(index=1).to_csv(second.clinical, index=False)
    flags = {"clinical": second.clinical, "event": "event", **MAPPED}
    result = hs.predict(trained, second.folder, out=tmp_path / "V", recalibrate=tmp_path / "R", **flags)
    plain = hs.predict(trained, second.folder, out=tmp_path / "P").predictions
    pd.testing.assert_frame_equal(result.predictions[:100], plain)

    metrics, known = result.metrics, second.table[2:]
    score = metrics["models"]["linear"]["c_index"]
    assert (metrics["protocol"], metrics["patients"]) == ("external", 98)
    assert metrics["models"].keys() == study[1].metrics["models"].keys()
    assert score["low"] < score["mean"] == c_index(known["随访"], known["event"], plain["risk"][2:]) < score["high"]
    gaps = {(each["model"], each["against"]): each for each in metrics["comparisons"]}
    assert gaps["ensemble+clinical", "clinical"]["low"] > 0
    assert gaps["linear", "ensemble"]["high"] - gaps["linear", "ensemble"]["low"] < (score["high"] - score["low"]) / 2
    assert "External validation" in result.report.read_text()

    again = hs.predict(tmp_path / "R", second.folder, out=tmp_path / "Q").predictions
    assert again["recalibrated"].all()
    assert np.corrcoef(again["risk"], plain["risk"])[0, 1] > 0.99
    alive = (known["随访"] > 12).mean()
    assert abs(again["survival_1y"].mean() - alive) < 0.05 < 0.15 < abs(plain["survival_1y"].mean() - alive)
    with pytest.raises(hs.InputError, match="cannot validate"):
        hs.predict(tmp_path / "R", second.folder, out=tmp_path / "W", **flags)
    with pytest.raises(hs.InputError, match="--overwrite"):
        hs.predict(
            trained,
            second.folder,
            out=tmp_path / "V",
            models=",".join(metrics["models"]),
            clinical=second.clinical,
            event="event=0",
            **MAPPED,
        )


def test_slides_and_patients_of_training_are_refused_by_name(study, make_bags, tmp_path):
    cohort, result = study
    with pytest.raises(hs.InputError, match=r"The slides '000', .* trained this model"):
        hs.predict(result.folder, cohort.folder, clinical=cohort.clinical, out=tmp_path / "V")
    same_ids = make_bags(tmp_path, seed=2)
    flags = {"clinical": same_ids.clinical, "models": "linear", "out": tmp_path / "V"}
    with pytest.raises(hs.InputError, match=r"The patients '000', .*--own-ids"):
        hs.predict(result.folder, same_ids.folder, **flags)
    assert hs.predict(result.folder, same_ids.folder, own_ids=True, **flags).metrics["patients"] == 60


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"levels": None}, r"where the model knows 'F', 'M'.*--levels 'Gender:"),
        ({"covariates": "sex=Gender"}, "--covariates 'stage=COLUMN'"),
        ({"covariates": "sex=Gender,stage=Gender"}, "knows numbers from 1 to 3"),
        ({"covariates": "sex=Gender,stage=weight"}, "unit of training"),
    ],
)
def test_what_the_model_cannot_read_in_a_second_table_is_named(study, second, tmp_path, change, message):
    second.table["weight"] = 70
    second.save()
    with pytest.raises(hs.InputError, match=message):
        hs.predict(
            study[1].folder,
            second.folder,
            clinical=second.clinical,
            event="event",
            out=tmp_path / "V",
            **MAPPED | change,
        )


def test_new_patients_are_scored_with_covariates_and_no_outcomes(study, second, tmp_path):
    flags = {"models": "ensemble+clinical", "out": tmp_path / "P"}
    with pytest.raises(hs.InputError, match="needs 'stage', 'sex' for each patient"):
        hs.predict(study[1].folder, second.folder, **flags)
    second.table[["patient", "分期", "Gender"]].to_csv(second.clinical, index=False)
    flags |= {"clinical": second.clinical, "covariates": MAPPED["covariates"], "levels": MAPPED["levels"]}
    table = hs.predict(study[1].folder, second.folder, **flags).predictions
    slides_only = hs.predict(study[1].folder, second.folder, models="ensemble", out=tmp_path / "Q").predictions
    assert (table["risk"] - slides_only["risk"]).groupby(second.table["分期"]).mean().is_monotonic_increasing
    assert not (tmp_path / "P/report.html").exists()


def test_far_slides_are_marked_and_the_best_fold_is_labelled(study, second, tmp_path):
    np.save(second.folder / "B007.npy", np.load(second.folder / "B007.npy") + 3)
    mean = hs.predict(study[1].folder, second.folder, out=tmp_path / "P").predictions
    assert (mean["distance"].idxmax(), mean["far_from_training"][7]) == (7, True)
    assert (mean["far_from_training"].mean() < 0.15, (mean["spread"] > 0).all()) == (True, True)
    best = hs.predict(study[1].folder, second.folder, out=tmp_path / "B", fold_model="best").predictions
    assert (best["best_fold"].all(), best["spread"].max(), best["risk"].equals(mean["risk"])) == (True, 0, False)


def test_a_covariate_in_a_smaller_unit_and_another_endpoint_are_not_passed_over(make_bags, quick, tmp_path):
    first, second = (make_bags(tmp_path / str(seed), seed=seed) for seed in (0, 1))
    size_mm = np.r_[3, np.linspace(15, 150, 59)]
    first.table = first.table.rename(columns={"time_months": "ttr_months", "event": "recurred"}).assign(size=size_mm)
    first.save()
    flags = {"time": "ttr_months", "event": "recurred=1", "covariates": "size", "models": "clinical", **quick}
    study = hs.run(first.folder, clinical=first.clinical, task="survival", out=tmp_path / "S", **flags).folder

    def validate(size, **flags):
        second.table.assign(size=size).to_csv(second.clinical, index=False)
        return hs.predict(study, second.folder, clinical=second.clinical, own_ids=True, out=tmp_path / "V", **flags)

    with pytest.raises(hs.InputError, match=r"trained on 'ttr_months', 'recurred=1'.*--time and --event"):
        validate(size_mm)
    with pytest.raises(hs.InputError, match="unit of training"):
        validate(size_mm / 10, time="time_months", event="event")
    with pytest.raises(hs.InputError, match="'size' is empty for every patient"):
        validate(np.nan, time="time_months", event="event")
    with pytest.raises(hs.InputError, match="among a study's own files"):
        hs.predict(study, second.folder, out=study / "models/new")


def test_another_covariate_keeps_the_models_that_do_not_read_it(study, quick, tmp_path):
    cohort, copy = study[0], shutil.copytree(study[1].folder, tmp_path / "S")
    written = {
        name: (copy / f"models/{name}/fold-0-0.safetensors").stat().st_mtime_ns for name in ("abmil", "clinical")
    }
    flags = {"task": "survival", "models": "linear", "covariates": "stage", "overwrite": True, **quick}
    hs.run(cohort.folder, clinical=cohort.clinical, out=copy, **flags)
    kept = {
        name: (copy / f"models/{name}/fold-0-0.safetensors").stat().st_mtime_ns == at for name, at in written.items()
    }
    assert kept == {"abmil": True, "clinical": False}
