import numpy as np
import pandas as pd
import pytest
import torch

from hepascope.features.bags import Bag
from hepascope.models.cases import Case, Labelled
from hepascope.models.catalogue import ENSEMBLE_PARTS
from hepascope.models.ensemble import learn_weights
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import Subtype, Survival
from hepascope.settings import ModelSettings
from hepascope.stats.classification import auc
from hepascope.stats.survival import c_index

SURVIVAL, SUBTYPE = Survival(), Subtype(("HCC", "ICC"))
BOTH_TASKS = pytest.mark.parametrize("task", [SURVIVAL, SUBTYPE], ids=["survival", "subtype"])


def outcomes_of(truth, task, random):
    """`truth` is the log-hazard, or the log-odds of ICC."""
    if task is SUBTYPE:
        return pd.DataFrame({"label": np.where(truth + random.logistic(size=len(truth)) > 0, "ICC", "HCC")})
    death, last_seen = 40 * random.exponential(np.exp(-truth)), random.uniform(10, 120, len(truth))
    return pd.DataFrame({"time_months": np.minimum(death, last_seen), "event": death < last_seen})


def weights_of(columns, usual, truth, task, random):
    scores = np.column_stack(columns)[:, None, :]
    scores = np.concatenate([np.zeros_like(scores), scores], axis=1) if task is SUBTYPE else scores
    return learn_weights(scores, np.divide(usual, sum(usual)), task.targets(outcomes_of(truth, task, random)), task)


def case_of(tiles):
    tiles = tiles.astype(np.float32)
    return Case((Bag(None, None, len(tiles), tiles.mean(0, dtype=float), tiles.var(0), tiles, slice(None)),))


def builder(recipe, task):
    return Builder(recipe, task, ModelSettings(training={"inner_folds": 3}), torch.device("cpu"))


def score(model, patients, task):
    table, outcomes = model.predict(patients.cases), patients.outcomes
    if task is SUBTYPE:
        return auc(task.codes(outcomes), table.to_numpy())
    return c_index(outcomes["time_months"], outcomes["event"], table["risk"])


@BOTH_TASKS
def test_with_many_patients_the_weights_are_the_true_ones_in_any_unit(task):
    random = np.random.default_rng(0)
    first, second, noise = random.normal(size=(3, 4000))
    weights = weights_of(
        [first, 10 * second + 3 * (task is SURVIVAL), noise], [1, 1, 1], first + second / 2, task, random
    )
    np.testing.assert_allclose(weights * [1, 10, 1], [1, 0.5, 0], atol=0.15)


@BOTH_TASKS
def test_whichever_part_clearly_wins_gets_most_of_the_weight(task):
    random, usual = np.random.default_rng(0), list(ENSEMBLE_PARTS[task.name].values())
    for winner in range(len(usual)):
        columns = random.normal(size=(len(usual), 100))
        weights = weights_of(list(columns), usual, 2 * columns[winner], task, random)
        assert weights[winner] / weights.sum() > 0.6


def test_without_evidence_the_shares_stay_near_the_usual_ones():
    random = np.random.default_rng(0)
    weights = weights_of(list(random.normal(size=(3, 100))), [1, 1, 0], np.zeros(100), SURVIVAL, random)
    np.testing.assert_allclose(weights / weights.sum(), [0.5, 0.5, 0], atol=0.15)


@BOTH_TASKS
@pytest.mark.parametrize("width", [6, 80])
def test_the_ensemble_finds_a_mixture_that_leaves_the_mean_unchanged_and_survives_saving(task, width, tmp_path):
    random = np.random.default_rng(0)
    truth, tiles = random.normal(size=200), random.normal(size=(200, 40, width))
    tiles[:, :, 0] *= np.exp(truth)[:, None] * width**0.5 / 2
    patients = Labelled(
        [case_of(own - own.mean(0) + random.normal(size=width)) for own in tiles], outcomes_of(3 * truth, task, random)
    )
    train, test = patients.where(np.arange(200) < 130), patients.where(np.arange(200) >= 130)
    names = [name for name in ("linear", "covariance", "moments") if name in ENSEMBLE_PARTS[task.name]]
    recipe = Recipe(name="ensemble", parts=tuple(Recipe(name=name) for name in names))
    parts = {part.name: FoldModel.fit(builder(part, task), train, seed=1) for part in recipe.parts}
    ensemble = FoldModel.fit(builder(recipe, task), train, 1, parts)
    assert score(parts["linear"], test, task) < 0.62
    assert score(ensemble, test, task) > 0.78

    ensemble.save(tmp_path / "fold", "abc")
    loaded = FoldModel.load(builder(recipe, task), tmp_path / "fold")
    np.testing.assert_array_equal(loaded.predict(test.cases), ensemble.predict(test.cases))


@BOTH_TASKS
def test_bags_of_one_tile_have_no_covariance_and_the_ensemble_does_without_it(task):
    random = np.random.default_rng(0)
    tiles = random.normal(size=(80, 1, 5))
    patients = Labelled([case_of(own) for own in tiles], outcomes_of(3 * tiles[:, 0, 0], task, random))
    recipe = Recipe(name="ensemble", parts=(Recipe(name="linear"), Recipe(name="covariance")))
    parts = {part.name: FoldModel.fit(builder(part, task), patients, seed=1) for part in recipe.parts}
    ensemble = FoldModel.fit(builder(recipe, task), patients, 1, parts)
    assert [member.weights[1] for member in ensemble.members] == [0, 0, 0]
    assert score(ensemble, patients, task) > 0.8


def test_a_shift_of_all_of_a_slides_tiles_leaves_the_covariance_score_unchanged():
    random = np.random.default_rng(0)
    tiles = random.normal(size=(60, 20, 6))
    patients = Labelled([case_of(own) for own in tiles], outcomes_of(np.zeros(60), SURVIVAL, random))
    model = FoldModel.fit(builder(Recipe(name="covariance"), SURVIVAL), patients, seed=1)
    shifted = [case_of(own + random.normal(size=6)) for own in tiles]
    np.testing.assert_allclose(model.predict(shifted), model.predict(patients.cases), atol=1e-3)
