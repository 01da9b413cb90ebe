from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

from hepascope.errors import InputError
from hepascope.features.bags import read_bag
from hepascope.models.bag_model import stratified_batches
from hepascope.models.baselines.abmil import Abmil
from hepascope.models.cases import Case, Labelled
from hepascope.models.catalogue import MODELS
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.recipes import Recipe, check_names
from hepascope.models.tasks import Subtype, Survival
from hepascope.settings import ModelSettings
from hepascope.stats.classification import auc
from hepascope.stats.survival import c_index

TASKS = {"survival": Survival(), "subtype": Subtype(("a", "b", "c"))}
OF_BAGS = [name for name, row in MODELS.items() if {"bag"} <= row.needs <= {"bag", "coordinates"} and not row.parts]
OF_BAGS = [name for name in OF_BAGS if name not in ("covariance", "moments")]  # blind to the sign of a mean


@pytest.fixture(scope="module")
def patients(make_bags, tmp_path_factory):
    cohort = make_bags(tmp_path_factory.mktemp("bags"), patients=150, classes=("a", "b", "c"))
    outcomes, cases = cohort.table.set_index("patient").astype({"event": bool}), []
    for name in outcomes.index:
        with h5py.File(cohort.folder / f"{name}.h5", "w") as file:
            file["features"] = features = np.load(cohort.folder / f"{name}.npy")
            file["coords"] = np.column_stack(np.divmod(np.arange(len(features)), 5))
        cases.append(Case((read_bag(cohort.folder / f"{name}.h5", 10**6),)))
    return Labelled(cases, outcomes)


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
@pytest.mark.parametrize("name", OF_BAGS)
def test_a_model_learns_repeats_and_survives_saving(patients, name, task, tmp_path):
    def builder(epochs):
        settings = ModelSettings(training={"max_epochs": epochs, "inner_folds": 2, "learning_rate": 5e-3})
        return Builder(Recipe(name=name), task, settings, torch.device("cpu"))

    tested = np.arange(150) >= 102
    train, test = patients.where(~tested), patients.where(tested)
    model = FoldModel.fit(builder(15), train, seed=1)
    predicted, outcomes = model.predict(test.cases), test.outcomes
    if task.name == "survival":
        assert c_index(outcomes["time_months"], outcomes["event"], predicted["risk"]) > 0.7
    else:
        assert auc(task.codes(outcomes), predicted.to_numpy()) > 0.95

    model.save(tmp_path / "fold", "abc")
    loaded = FoldModel.load(builder(15), tmp_path / "fold")
    np.testing.assert_array_equal(loaded.predict(test.cases[5:9]), predicted[5:9])
    few = patients.where(np.arange(150) < 24)
    np.testing.assert_array_equal(*(FoldModel.fit(builder(2), few, seed=1).validation_scores for _ in range(2)))


@pytest.mark.parametrize("name", ["deepsurv", "gtmil", "macro-net", "micro-net"])
def test_a_network_with_batch_norm_refuses_to_train_on_one_patient(patients, name):
    builder = Builder(Recipe(name=name), Survival(), ModelSettings(), torch.device("cpu"))
    with pytest.raises(InputError, match=f"{name} cannot be trained on one patient"):
        FoldModel.fit(builder, patients.where(np.arange(150) < 2), seed=0)


@pytest.mark.parametrize(("preset", "tiles"), [("compact", 512), ("paper", 1024)])
def test_each_try_after_running_out_of_memory_has_half_the_tiles_in_a_step(patients, monkeypatch, preset, tiles):
    tried = []

    def on_a_tiny_device(model, *_):
        tried.append((model.schedule.patients_per_batch, model.schedule.tiles_per_bag))
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Abmil, "fit", on_a_tiny_device)
    builder = Builder(Recipe(name="abmil"), Survival(), ModelSettings(preset=preset), torch.device("cpu"))
    with pytest.raises(InputError, match="does not fit in the memory"):
        FoldModel.fit(builder, patients, seed=0)
    assert tried == [(32, tiles), (16, tiles), (8, tiles), (4, tiles)]


def test_batches_hold_many_patients_and_share_out_the_events():
    event = np.arange(100) < 9
    batches = stratified_batches(event, 32, np.random.default_rng(0))
    assert sorted(np.concatenate(batches)) == list(range(100))
    assert [(len(rows) >= 32, event[rows].sum()) for rows in batches] == [(True, 3)] * 3


def test_a_patients_slides_pool_as_one_bag_in_memory_or_on_disk(patients):
    kept = Case(tuple(case.bags[0] for case in patients.cases[:4]))
    tiles = kept.tiles()
    np.testing.assert_allclose([kept.mean, kept.variance], [tiles.mean(0), tiles.var(0)], atol=1e-5)
    on_disk = Case(tuple(replace(bag, kept=None) for bag in kept.bags))
    for most in (1, 10):
        rows = np.sort(np.random.default_rng(0).choice(len(tiles), most, replace=False))
        for case in (kept, on_disk):
            np.testing.assert_array_equal(case.read(case.sample_rows(most, np.random.default_rng(0))), tiles[rows])


def test_a_misspelt_model_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean abmil"):
        check_names(["ab-mil"])
