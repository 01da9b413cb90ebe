"""On simulated patients: necrosis and fibrosis are planted in their maps, and nuclear size in their tiles."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import jinja2
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import ndimage

from hepascope.demo.layout import Tissue, Traits, draw_layout
from hepascope.explain import duxplore
from hepascope.explain.duxplore import explain_survival
from hepascope.explain.heat import heat_path, load_heat
from hepascope.explain.subjects import Subjects
from hepascope.models.cases import Case, Labelled
from hepascope.models.fold import Builder, FoldModel
from hepascope.models.recipes import Recipe
from hepascope.models.tasks import Survival
from hepascope.nuclei.instances import TYPES, Instances
from hepascope.report.duxplore import survival_section
from hepascope.report.style import house_style
from hepascope.settings import Settings
from hepascope.tissue.classes import CLASSES, PATTERNS
from hepascope.tissue.maps import TissueMap
from hepascope.tissue.pool import TilePool, encode_tile
from hepascope.tissue.stored import SlideTissue

EFFECTS = pd.Series({"necrosis": 4, "central_fibrosis": 3, "edge_fibrosis": -3})


class Threshold:
    mpp, digest, tells_tumour = 0.5, "threshold", False

    def __call__(self, rgb, shape):
        labels, count = ndimage.label(rgb[..., 0] < 155)
        return Instances(labels, np.full(count, TYPES.index("epithelial")))


def tile(radius_px, random):
    rgb = np.full((64, 64, 3), (230, 165, 205), np.uint8)
    for centre in ((16, 16), (46, 18), (30, 46)):
        cv2.circle(rgb, centre, round(radius_px + random.normal(0, 0.4)), (75, 45, 125), cv2.FILLED)
    return encode_tile(rgb + random.integers(0, 20, (64, 64, 1), np.uint8))


def case_of(folder, name, labels, radius_px=6, classes=CLASSES):
    tissue_map = TissueMap(np.eye(len(classes), dtype=np.float16)[labels], classes, classes, 300.0)
    tissue = SlideTissue(folder / f"{name}-map.h5", folder / f"{name}-pool.h5")
    tissue_map.save(tissue.map_path)
    pooled = np.flatnonzero(tissue_map.counts).astype(np.uint8)
    jpegs = len(pooled) * [tile(radius_px, np.random.default_rng(list(name.encode())))]
    TilePool(tissue.pool_path, classes, tissue_map.counts, pooled, np.zeros((len(pooled), 2))).save(jpegs)
    return Case(tissue=(tissue,), slides=(name,))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("patients"), np.random.default_rng(0)
    truth = pd.DataFrame(random.random((120, 4)), [f"P{n:03d}" for n in range(120)], [*EFFECTS.index, "size"])
    cases = {
        name: case_of(folder, name, draw_layout(random, 40, Traits(**row[:3])).classes, 5 + 6 * row["size"])
        for name, row in truth.iterrows()
    }
    time = random.exponential(np.exp(-truth[EFFECTS.index] @ EFFECTS))
    outcomes = pd.DataFrame({"time_months": time, "event": random.random(120) < 0.8}, truth.index)
    return SimpleNamespace(cases=cases, truth=truth, outcomes=outcomes)


@pytest.fixture(scope="module")
def macro_net(cohort):
    """Trained on all but the first twenty."""
    settings = Settings(slides=".", training={"inner_folds": 3})
    train = Labelled(list(cohort.cases.values())[20:], cohort.outcomes[20:])
    return FoldModel.fit(Builder(Recipe(name="macro-net"), Survival(), settings, torch.device("cpu")), train, 0)


@pytest.fixture
def subjects_of(cohort, tmp_path, monkeypatch):
    """Micro-Net is played by the true nuclear size, with draws that differ by a known amount."""
    monkeypatch.setattr(duxplore, "load_segmenter", lambda *_: Threshold())
    member = SimpleNamespace(draw_scores=lambda _: np.array([[0.0], [1], [2]]))
    micro_net = SimpleNamespace(members=[member], scale=SimpleNamespace(deviation=4))

    def subjects(count, macro_net=None):
        cases = dict(list(cohort.cases.items())[:count])
        name, fold = ("macro-net", macro_net) if macro_net else ("micro-net", micro_net)
        risk = macro_net.predict(list(cases.values()))["risk"] if macro_net else cohort.truth["size"][:count]
        return Subjects(
            cases=cases,
            outcomes=cohort.outcomes[:count],
            scores={name: pd.DataFrame({"risk": risk.to_numpy()}, list(cases))},
            panels=lambda _: iter([([fold], list(cases))]),
            fingerprints={name: str(count)},
            open_slide=lambda _: None,
            settings=Settings(slides="."),
            folder=tmp_path / "explanations",
        )

    return subjects


def explained(subjects):
    found = explain_survival(subjects)
    with house_style():
        section = survival_section(found, subjects)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("hepascope.report"), undefined=jinja2.StrictUndefined)
    addresses = {kind: dict.fromkeys(getattr(section, kind), "") for kind in ("figures", "pictures")}
    page = " ".join(environment.get_template(section.template).render(facts=section.facts, **addresses).split())
    assert not {"nan", "None"} & set(page.replace("<", " ").replace(">", " ").split())
    return found, page


def test_the_planted_signs_and_nuclear_size_are_found_and_a_rerun_measures_nothing(subjects_of, monkeypatch):
    subjects = subjects_of(120)
    found, page = explained(subjects)
    together = found.hazard_ratios.query("kind == 'multivariable'").set_index("covariate")
    assert together.loc[["n_ratio", "fib_center"], "low"].min() > 1 > together.loc["fib_edge", "high"]
    assert "Better outcomes went with higher values of FIB-edge" in page

    assert found.nuclei.features.query("selected").loc["Mean_AreaShape_Area", "effect"] == 1
    assert found.nuclei.is_high.value_counts().tolist() == [12, 12]
    assert "tiles of tumour" in page
    assert "No prognostic feature is reported" in page  # size has no part in these outcomes
    assert "an SD of 0.25" in page

    monkeypatch.delattr(duxplore.morphometrics, "measure_tiles")
    monkeypatch.delattr(duxplore.structure, "measure_patients")
    again = explain_survival(replace(subjects, panels=None))
    pd.testing.assert_frame_equal(again.nuclei.features, found.nuclei.features)


def test_with_outcomes_shuffled_nothing_is_found(subjects_of):
    subjects = subjects_of(79)
    shuffled = subjects.outcomes.sample(frac=1, random_state=0).set_axis(subjects.outcomes.index)
    _, page = explained(replace(subjects, outcomes=shuffled))
    assert "none of these is seen to go with the outcome" in page
    assert "takes 80 patients with tumour, and there are 79" in page


def test_a_trained_network_lights_the_planted_regions_and_only_lost_maps_are_made_again(subjects_of, macro_net):
    subjects = subjects_of(20, macro_net)
    found, page = explained(subjects)
    heat = found.regions.median()
    assert min(heat["necrosis"], heat["fibrosis in the tumour's centre"]) > max(0, heat["tumour"])
    assert heat["fibrosis at the tumour's edge"] < heat["fibrosis in the tumour's centre"]
    assert "fewer than 10 for each measure" in page
    assert "which could not be opened" in page
    assert "No prognostic region" not in page
    shuffled = subjects.outcomes.sample(frac=1, random_state=0).set_axis(subjects.outcomes.index)
    assert "No prognostic region" in explained(replace(subjects, outcomes=shuffled))[1]

    paths = [heat_path(subjects.folder, "occlusion", slide) for slide in ("P000", "P001")]
    written = paths[0].stat().st_mtime_ns
    paths[1].write_text("damaged")
    explain_survival(subjects)
    assert paths[0].stat().st_mtime_ns == written
    before = load_heat(subjects.folder, "occlusion", "P001").fingerprint
    explain_survival(replace(subjects_of(2, macro_net), fingerprints={"macro-net": "retrained"}))
    assert load_heat(subjects.folder, "occlusion", "P001").fingerprint != before


def test_one_new_patient_without_tumour_or_outcome(subjects_of, macro_net, tmp_path):
    subjects = subjects_of(1, macro_net)
    liver = case_of(tmp_path, "liver", np.full((9, 14), Tissue.NORMAL))
    found, page = explained(replace(subjects, cases={"P000": liver}, outcomes=subjects.outcomes[[]]))
    assert found.measures.isna().all(axis=None)
    assert page.count(">–<") == 4
    assert "azard ratio" not in page


def test_too_few_events_get_a_sentence(subjects_of):
    subjects = subjects_of(12)
    _, page = explained(replace(subjects, outcomes=subjects.outcomes.assign(event=np.arange(12) < 2)))
    assert "5 events, so none is given" in page


def test_patterns_are_set_against_risk_and_never_named(subjects_of, cohort, tmp_path):
    subjects, classes = subjects_of(14), (*PATTERNS[:3], "empty")
    shares = cohort.truth["size"][:14]
    cases = {
        name: case_of(tmp_path, name, (np.arange(900) < 900 * share).reshape(30, 30) * 1, classes=classes)
        for name, share in shares.items()
    }
    found, page = explained(replace(subjects, cases=cases))
    assert found.measures["pattern 2"].tolist() == pytest.approx(shares.tolist(), abs=0.002)
    assert found.correlations["rho"].to_dict() == pytest.approx({"pattern 1": -1, "pattern 2": 1})
    assert "has one value only" in page
    assert "all tissue" in page
    assert "Necrosis and fibrosis" not in page


def test_a_subtype_study_gets_the_measures_by_class_and_no_word_of_risk(subjects_of):
    subjects = subjects_of(12)
    labels = pd.DataFrame({"label": 6 * ["HCC", "ICC"]}, subjects.outcomes.index)
    scores = {"macro-net": pd.DataFrame({"p_HCC": 0.5, "p_ICC": 0.5}, labels.index)}
    _, page = explained(replace(subjects, outcomes=labels, scores=scores, fingerprints={"macro-net": ""}))
    assert "In ICC" in page
    assert "risk" not in page
