import html
import json
import re
import shutil
import urllib.request

import numpy as np
import pandas as pd
import pytest

import hepascope as hs
from hepascope.explain.heat import load_heat
from hepascope.runtime.executor import in_this_process
from hepascope.steps.stored import StoredStudy

NAME = "<i>new"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def trained(simulated, tmp_path_factory):
    study = tmp_path_factory.mktemp("pages") / "study"
    flags = {"encoder": "stain-texture", "patient_pattern": r"^SIM-\d+", "models": "linear,duxplore"}
    flags |= {"folds": 2, "training": {"inner_folds": 2, "max_epochs": 1}}
    pd.read_csv(simulated.clinical)[:14].to_csv(clinical := study.with_name("clinical.csv"), index=False)
    with in_this_process():
        hs.run(simulated.slides, clinical=clinical, task="survival", out=study, **flags)
    return study


@pytest.fixture
def slides(simulated, tmp_path):
    (tmp_path / "slides").mkdir()
    for name, slide in zip((NAME, "second"), sorted(simulated.slides.rglob("*.tiff")), strict=False):
        shutil.copy(slide, tmp_path / f"slides/{name}.tiff")
    return tmp_path / "slides"


def fetched(address, body=None):
    with DIRECT.open(address, body) as answer:
        return answer.read()


def words(page):
    return " ".join(html.unescape(re.sub(r"<style>.*</style>|<[^>]+>", " ", page, flags=re.DOTALL)).split())


def test_a_page_has_the_patients_score_beside_the_cohorts_its_regions_and_its_warnings(trained, slides, tmp_path):
    score = hs.predict(trained, slides, out=tmp_path / "out").predictions.set_index("patient").loc[NAME]
    page = (tmp_path / "out/patients/%3Ci%3Enew.html").read_text()
    outcomes = pd.read_csv(trained / "outcomes.csv")
    assert "<i>" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    for text in (
        f"Patient {NAME}",
        "Research use only",
        "Simulated data",
        f"{score['risk_group'].capitalize()} risk",
        f"The risk is {abs(score['risk']):.2f} standard",
        "A slide of this patient trained the model",
        "mm² of tissue at 0.50 µm/px",
        "Raises the risk most",
        "Model linear , id",
    ):
        assert text in words(page)
    own, cohort = map(int, re.search(r"1 year (\d+)% (\d+)%", words(page)).groups())
    assert own == round(100 * score["survival_1y"])
    assert cohort == pytest.approx(100 - 100 * (outcomes["event"] & (outcomes["time_months"] <= 12)).mean(), abs=5)
    assert page.count("<polyline") == 2

    with hs.view(tmp_path / "out", port=0, wait=False) as viewer:
        row = json.loads(fetched(f"{viewer.address}cohort"))["rows"][0]
        with DIRECT.open(f"{viewer.address}patient?patient=%3Ci%3Enew") as answer:
            assert answer.read().decode() == page
            assert answer.headers["Content-Security-Policy"].startswith("sandbox")
    assert (row["risk"], row["in_training"], row["has_page"]) == (pytest.approx(score["risk"]), True, True)


def test_the_influence_of_all_regions_on_a_linear_model_cancels_out(trained, slides, tmp_path):
    """The linear model scores the mean, so where each region is one tile, the falls sum to nothing."""
    hs.predict(trained, slides / "second.tiff", out=tmp_path / "out")
    values = load_heat(tmp_path / "out/explanations", "risk-influence", "second").values
    xy_um, _ = StoredStudy.at(tmp_path / "out").slide("second").tiles
    assert np.isfinite(values).sum() == len(xy_um)
    assert abs(np.nansum(values)) < 1e-3 * np.nansum(np.abs(values))


def test_a_model_is_mapped_by_its_part_and_keeps_its_classes_when_the_study_is_taught(trained, slides, tmp_path):
    study = shutil.copytree(trained, tmp_path / "study")
    before = hs.predict(study, slides, out=tmp_path / "out", models="duxplore").predictions
    assert "It explains macro-net, which is one part of duxplore" in (tmp_path / "out/patients/second.html").read_text()
    assert [heat.kind for heat in StoredStudy.at(tmp_path / "out").slide("second").heats] == ["occlusion"]

    (names,) = study.glob("tissue/*/names.csv")
    pd.read_csv(names).assign(**{"class": "tumour"}).to_csv(names, index=False)
    with hs.view(study, port=0, wait=False) as viewer:
        fetched(f"{viewer.address}teach", b'{"source": "names"}')
    assert StoredStudy.at(study).tissue.classifier.card.source == "named patterns"
    after = hs.predict(study, slides, out=tmp_path / "again", models="duxplore").predictions
    pd.testing.assert_frame_equal(before, after)


def test_a_real_slide_is_not_called_simulated_because_its_model_is(trained, real_data, tmp_path):
    hs.predict(trained, real_data / "formats/CMU-1-Small-Region.svs", out=tmp_path / "out")
    text = words((tmp_path / "out/patients/CMU-1-Small-Region.html").read_text())
    assert "The model was trained on simulated slides" in text
    assert "Simulated data" not in text


def test_no_page_or_map_outlives_its_prediction(trained, slides, tmp_path):
    hs.predict(trained, slides, out=tmp_path / "out", models="macro-net")
    hs.predict(trained, slides / "second.tiff", out=tmp_path / "out", overwrite=True)
    assert [page.name for page in tmp_path.glob("out/patients/*")] == ["second.html"]
    assert [folder.name for folder in tmp_path.glob("out/explanations/*")] == ["risk-influence"]


def test_feature_files_get_a_page_with_each_classs_probability(make_bags, quick, tmp_path):
    bags = make_bags(tmp_path, patients=30, classes=("HCC", "<b>ICC"))
    hs.run(bags.folder, clinical=bags.clinical, task="subtype", out=tmp_path / "study", models="linear", **quick)
    score = hs.predict(tmp_path / "study", bags.folder / "001.npy", out=tmp_path / "out").predictions.iloc[0]
    text = words((tmp_path / "out/patients/001.html").read_text())
    assert f"Called {score['predicted']}" in text
    assert f"<b>ICC {score['p_<b>ICC']:.0%} 50% HCC {score['p_HCC']:.0%} 50%" in text
    assert "its quality was not checked" in text

    with hs.view(tmp_path / "study", port=0, wait=False) as viewer:
        rows = json.loads(fetched(f"{viewer.address}cohort"))["rows"]
        assert "feature files" in json.loads(fetched(f"{viewer.address}slide?slide=001"))["problem"]
    assert (len(rows), rows[1]["label"], rows[1]["error"]) == (30, "<b>ICC", pytest.approx(rows[1]["p_HCC"]))
