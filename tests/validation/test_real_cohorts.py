"""Cross-validation on TCGA bags, against figures that were obtained without this code."""

import numpy as np
import pytest
import torch

import hepascope as hs
from hepascope.cohort.splits import make_splits
from hepascope.models.cases import Case, Labelled, patient_cases
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import Survival
from hepascope.settings import ModelSettings, Settings
from hepascope.steps.enrolment import enrol
from hepascope.steps.inspection import load_bags
from hepascope.validation.cross_validation import Experiment, HeldOut, held_out_fold


@pytest.fixture
def workbook(real_data):
    return real_data / "clinical" / "cdr" / "TCGA-CDR-SupplementalTableS1.xlsx"


def test_lihc_survival(real_data, workbook, tmp_path):
    metrics = hs.run(
        real_data / "bags" / "lihc", clinical=workbook, task="survival", models="linear", out=tmp_path
    ).metrics
    assert (metrics["patients"], metrics["events"]) == (356, 127)
    assert metrics["models"]["linear"]["c_index"]["mean"] == pytest.approx(0.705, abs=0.025)
    assert any("site alone predicts" in warning for warning in metrics["warnings"])


def test_luad_against_lusc(real_data, workbook, tmp_path):
    settings = {"task": "subtype", "label": "type", "where": "type=LUAD,LUSC", "models": "linear"}
    metrics = hs.run(real_data / "bags", clinical=workbook, out=tmp_path, **settings).metrics
    assert metrics["models"]["linear"]["auc"]["mean"] == pytest.approx(0.932, abs=0.015)


def test_lihc_against_chol_is_called_a_batch_artefact(real_data, workbook, tmp_path):
    settings = {"task": "subtype", "label": "type", "where": "type=LIHC,CHOL", "models": "linear"}
    warnings = " ".join(hs.run(real_data / "bags", clinical=workbook, out=tmp_path, **settings).metrics["warnings"])
    assert "probable batch artefact" in warnings
    assert "inseparable" not in warnings


def test_twenty_shuffles_of_lihc_outcomes_average_chance(real_data, workbook, tmp_path):
    enrolled = enrol(Settings(slides=real_data / "bags" / "lihc", clinical=workbook, task="survival"))
    patient_of, real = enrolled.patient_of_slide(), enrolled.cohort.patients
    cases = patient_cases(patient_of, {slide: Case((bag,)) for slide, bag in load_bags(enrolled.entries)[1].items()})
    slides = {slide: (patient, cases[patient]) for slide, patient in patient_of.drop_duplicates().items()}
    scores = []
    for seed in range(20):
        shuffled = real.sample(frac=1, random_state=seed).set_axis(real.index)
        patients = Labelled([cases[patient] for patient in real.index], shuffled)
        splits = make_splits(shuffled, 5, 1, seed)
        experiment = Experiment(Survival(), patients, slides, splits, ModelSettings(), seed, str(seed))
        linear, cpu = Recipe(name="linear"), torch.device("cpu")
        held_out = HeldOut.joined(
            [held_out_fold(linear, experiment, *at, tmp_path, cpu) for at in experiment.test_folds]
        )
        scores.append(held_out.fold_scores["c_index"].mean())
    print(f"mean C-index of {len(scores)} shuffles: {np.mean(scores):.4f}")
    assert np.mean(scores) == pytest.approx(0.5, abs=0.02)
