import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from duxplore_cohorts import PLANTED, moved_fibrosis, simulate
from duxplore_controls import builder, control, fit_all

from hepascope.errors import InputError
from hepascope.models.cases import Case, Labelled
from hepascope.models.duxplore.micro import stack_notes
from hepascope.models.fold import FoldModel
from hepascope.models.tasks import Subtype, Survival
from hepascope.settings import DuxploreSettings, ModelSettings, TrainingSettings
from hepascope.stats.classification import auc
from hepascope.tissue.classes import CLASSES, PATTERNS
from hepascope.tissue.maps import TissueMap, mtop
from hepascope.tissue.pool import TilePool, encode_tile
from hepascope.tissue.stored import SlideTissue

TWO_MEMBERS = ModelSettings(training=TrainingSettings(inner_folds=2, max_epochs=15))
BRIEF = ModelSettings(training=TrainingSettings(inner_folds=2, max_epochs=2))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    sizes = {"sides": (40, 60), "pool_tiles": 10, "bank_slides": 4, "bank_um": 400}
    return simulate(tmp_path_factory.mktemp("cohort"), 200, patients=260, tested=100, **sizes)


@pytest.fixture(scope="module")
def few(cohort):
    return cohort.labelled(PLANTED["both"]).where(np.arange(260) < 24)


@pytest.fixture(scope="module")
def models(few):
    return fit_all(few, Survival(), BRIEF, seed=0)


@pytest.fixture
def case_of(tmp_path):
    def write(name, labels, classes=CLASSES, certainty=1.0):
        """A slide of 64-pixel tiles of noise, all of them pooled."""
        labels, random = np.array(labels), np.random.default_rng(list(name.encode()))
        probabilities = certainty * np.eye(len(classes))[labels] + (1 - certainty) / len(classes)
        tissue_map = TissueMap(probabilities.astype(np.float16), classes, classes, 112.0)
        tissue = SlideTissue(tmp_path / f"{name}.h5", tmp_path / f"{name}-pool.h5")
        tissue_map.save(tissue.map_path)
        pooled = labels[tissue_map.tissue]
        tiles = [encode_tile(random.integers(256, size=(64, 64, 3), dtype=np.uint8)) for _ in pooled]
        TilePool(tissue.pool_path, classes, tissue_map.counts, pooled, np.zeros((len(pooled), 2))).save(tiles)
        return Case(tissue=(tissue,), slides=(name,))

    return write


def with_deaths(cases, events=True):
    return Labelled(cases, pd.DataFrame({"time_months": 1.0 + np.arange(len(cases)), "event": events}))


def test_moving_fibrosis_changes_the_area_of_no_class():
    at_edge, at_centre = (
        moved_fibrosis(
            np.random.default_rng(0),
            60,
            SimpleNamespace(inward_fibrosis=share, necrosis=0.5, inflammation=0.5, steatosis=0.5),
        )
        for share in (0, 1)
    )
    assert np.array_equal(np.bincount(at_edge.ravel()), np.bincount(at_centre.ravel()))
    assert np.mean(at_centre[at_edge == 2] == 2) < 0.2


def test_a_risk_in_layout_is_found_by_macro_net_alone(cohort):
    scores = control(cohort, {"inward_fibrosis": 1.3}, TWO_MEMBERS)
    assert min(scores["macro-net"], scores["duxplore"]) > 0.67
    assert max(scores["fractions"], scores["micro-net"]) < 0.58


def test_a_risk_in_nuclei_is_found_by_micro_net_alone(cohort):
    scores = control(cohort, {"atypia": 1.3}, TWO_MEMBERS)
    assert min(scores["micro-net"], scores["duxplore"]) > 0.67
    assert max(scores["fractions"], scores["macro-net"]) < 0.58
    assert scores["duxplore"] > scores["micro-net"] - 0.01


def test_with_both_risks_the_fusion_beats_either_branch(cohort):
    scores = control(cohort, {"inward_fibrosis": 1.3, "atypia": 1.3}, TWO_MEMBERS)
    assert scores["duxplore"] >= max(scores["macro-net"], scores["micro-net"]) + 0.02


def test_with_no_risk_nothing_is_found(cohort):
    scores = control(cohort, PLANTED["nothing"], TWO_MEMBERS)
    by_chance = scores.pop("SD by chance")
    assert all(abs(score - 0.5) < 2.5 * by_chance for score in scores.values())


def test_subtypes_are_learnt_too(cohort):
    truth, task = cohort.truth, Subtype(("bland", "inward", "pleomorphic"))
    label = np.select([truth["atypia"] > 0.65, truth["inward_fibrosis"] > 0.5], ["pleomorphic", "inward"], "bland")
    patients = Labelled(cohort.cases, pd.DataFrame({"label": label}, index=truth.index))
    test = patients.where(truth["is_test"].to_numpy())
    fitted = fit_all(patients.where(~truth["is_test"].to_numpy()), task, TWO_MEMBERS, seed=0)
    assert auc(task.codes(test.outcomes), fitted["duxplore"].predict(test.cases).to_numpy()) > 0.8


def test_training_repeats_and_fusion_leaves_the_branches_as_they_were(few, models):
    for name in ("macro-net", "micro-net"):
        alone = FoldModel.fit(builder(name, Survival(), BRIEF), few, seed=0)
        assert np.array_equal(alone.scores(few.cases), models[name].scores(few.cases))


@pytest.mark.parametrize("name", ["fractions", "macro-net", "micro-net", "duxplore"])
def test_a_stored_model_scores_a_moved_slide_alone_as_it_did_in_company(few, models, name, tmp_path):
    models[name].save(tmp_path / "fold", "")
    loaded = FoldModel.load(builder(name, Survival(), BRIEF), tmp_path / "fold")
    (tissue,) = few.cases[5].tissue
    moved = SlideTissue(
        *(shutil.copy(path, tmp_path / path.parent.name) for path in (tissue.map_path, tissue.pool_path))
    )
    together = models[name].members[0].predict(few.cases)
    assert together.std() > 0
    assert np.array_equal(loaded.members[0].predict([Case(tissue=(moved,))])[0], together[5])


def test_a_patients_maps_count_by_their_tissue(few, models):
    member, cases = models["macro-net"].members[0], few.cases[:2]
    cells = [case.tissue[0].map.tissue.sum() for case in cases]
    together = member.predict([Case(tissue=cases[0].tissue + cases[1].tissue)])
    assert together[0] == pytest.approx(np.average(member.predict(cases), axis=0, weights=cells), abs=1e-6)


def test_the_compact_map_is_the_mtop_in_shares_and_may_be_turned(few, models):
    member, (tissue,) = models["macro-net"].members[0], few.cases[0].tissue
    shares = member.map_input(tissue)
    np.testing.assert_allclose(shares, mtop(tissue.map, 1024).reshape(8, 32, 32, 32, 32).mean((2, 4)), atol=0.04)
    scores = member.score_maps(np.stack([shares, shares[:, ::-1], np.rot90(shares, axes=(1, 2)), 0 * shares]))
    assert scores[:3, 0] == pytest.approx(member.predict(few.cases[:1])[0, 0], abs=1e-5)
    assert np.isfinite(scores).all()


def test_each_macro_model_reads_its_own_kind_of_map(case_of):
    (coarse,), (fine,) = case_of("coarse", [[0]], certainty=0.6).tissue, case_of("fine", [[2, 2]]).tissue
    tissue, settings = replace(coarse, fine_map_path=fine.map_path), ModelSettings()
    names = ("macro-net", "pathfinder", "macro-net-150")
    peaks = {name: builder(name, Survival(), settings)().map_input(tissue).max((1, 2))[[0, 2]] for name in names}
    np.testing.assert_allclose(list(peaks.values()), [[1, 0], [0.65, 0.05], [0, 1]], atol=1e-3)


def test_a_score_is_the_mean_of_its_draws(few, models):
    member = models["micro-net"].members[0]
    draws = member.draw_scores(few.cases[0])
    assert draws.std() > 0
    assert draws.mean(0) == pytest.approx(member.predict(few.cases[:1])[0], abs=1e-6)


def test_patients_without_tumour_or_with_few_tiles_are_scored_and_noted(case_of):
    slides = {"liver": [[5] * 30], "speck": [[0]], "biopsy": [[0] * 4 + [5] * 30], "resection": [[0] * 30]}
    cases = [case_of(name, labels) for name, labels in slides.items()]
    model = FoldModel.fit(builder("micro-net-tumour-27", Survival(), BRIEF), with_deaths(cases), seed=0)
    assert np.isfinite(model.predict(cases)["risk"]).all()
    no_tumour, short = stack_notes(cases, DuxploreSettings(sampler="tumour"))
    assert no_tumour.startswith("1 of 4 patients (the first with slide liver) have no tile classed as tumour")
    assert short.startswith("2 of 4 patients (the first with slide speck) have fewer than 27 tumour tiles")
    assert stack_notes(cases[2:], DuxploreSettings()) == []


def test_tumour_only_sampling_of_unnamed_patterns_is_refused(case_of):
    cases = [case_of(name, [[1, 2]], classes=("empty", *PATTERNS)) for name in "abcd"]
    with pytest.raises(InputError, match="hepascope teach"):
        FoldModel.fit(builder("micro-net-tumour-8", Survival(), BRIEF), with_deaths(cases), seed=0)


def test_one_death_and_a_class_never_seen_give_modest_scores(case_of):
    cases = [case_of(str(number), [[0] * (number + 1) + [5]]) for number in range(6)]
    fitted = fit_all(with_deaths(cases, np.arange(6) == 1), Survival(), BRIEF, seed=0)
    assert all(abs(model.scores([case_of("necrotic", [[4] * 9])])) < 5 for model in fitted.values())


def test_a_batch_of_one_is_refused(case_of):
    with pytest.raises(InputError, match="one patient"):
        fit_all(with_deaths([case_of(name, [[0, 5]]) for name in "ab"]), Survival(), BRIEF, seed=0)


@pytest.mark.parametrize(
    ("name", "parameters", "shape"),
    [
        ("macro-net", 23_589_377, (8, 256, 256)),
        ("micro-net", 23_290_177, (81, 64, 64)),
        ("pathfinder", 23_061_249, (8, 256, 256)),
    ],
)
def test_the_papers_networks_have_their_size_and_train(case_of, monkeypatch, name, parameters, shape):
    settings = ModelSettings(preset="paper", training=TrainingSettings(max_epochs=1, patients_per_batch=4))
    cases = [case_of(str(number), np.random.default_rng(number).integers(8, size=(3, 3))) for number in range(8)]
    member = builder(name, Survival(), settings)()
    assert next(member.random_inputs(cases[0], np.random.default_rng(0))).shape == shape
    monkeypatch.setattr("hepascope.models.duxplore.macro.PAPER_SIDE", 32)
    monkeypatch.setattr("hepascope.models.duxplore.micro.SCORED_DRAWS", 1)
    member.fit(with_deaths(cases), with_deaths(cases[:2]), seed=0)
    assert sum(parameter.numel() for parameter in member.network.parameters()) == parameters
    assert all(parameter.grad.any() for parameter in member.network.parameters() if parameter.ndim > 1)
    assert np.ptp(member.predict(cases[:2])) > 0
