import base64
import re
import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pytest

import hepascope as hs
from hepascope.report import figures
from hepascope.report.style import house_style
from hepascope.report.wording import event_noun
from hepascope.settings import CohortSettings


def study(cohort, out, quick, **flags):
    result = hs.run(cohort.folder, clinical=cohort.clinical, out=out, models="linear", **quick | flags)
    return result, result.report.read_text(encoding="utf-8")


def test_the_page_gives_the_finding_first_and_stands_alone(bags, quick, tmp_path):
    np.save(bags.folder / "stranger.npy", np.ones((2, 8)))
    result, page = study(bags, tmp_path / "S", quick, task="survival", folds=4, seed=7)
    c_index = result.metrics["models"]["linear"]["c_index"]
    parts = [
        "better than chance",
        f"{c_index['mean']:.3f}",
        "Who was studied",
        "Slide quality",
        "Results on",
        "Methods",
    ]
    assert [page.index(part) for part in parts] == sorted(page.index(part) for part in parts)
    assert "4 folds, stratified by death (seed 7)" in page
    assert "<td>stranger</td><td>skipped</td>" in page
    assert all(source.startswith(("data:", "#part-")) for source in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "Simulated" not in page
    stems = ("calibration", "kaplan_meier", "model_scores", "slide_quality")
    assert {path.name for path in (tmp_path / "S/figures").iterdir()} == {
        f"{s}.{x}" for s in stems for x in ("svg", "png")
    }
    flow = pd.read_csv(tmp_path / "S/tables/cohort_flow.csv")
    assert flow["count"].tolist() == [61, 1, 60, 60]


def test_without_a_signal_nothing_is_claimed(bags, quick, tmp_path):
    bags.table["patient"] = np.random.default_rng(0).permutation(bags.table["patient"])
    bags.save()
    _, page = study(bags, tmp_path / "S", quick, task="survival")
    assert "does not show that the slides predict survival" in page
    assert "better than chance" not in page


def test_users_text_stays_text(make_bags, quick, tmp_path):
    classes = ("<script>x</script>", r"$\bad{$ & co", "肝细胞癌")
    result, page = study(make_bags(tmp_path, classes=classes), tmp_path / "S", quick, task="subtype")
    assert "<script>" not in page
    assert "&lt;script&gt;x" in page
    assert {f"p_{name}" for name in classes} <= set(result.predictions)
    drawings = [ET.fromstring(base64.b64decode(svg)) for svg in re.findall(r'svg\+xml;base64,([^"]*)', page)]
    assert set(classes) <= {text for drawing in drawings for text in drawing.itertext()}


@pytest.mark.parametrize(
    ("event", "noun"),
    [(None, "death"), ("OS", "death"), ("vital_status=0", "death"), ("metastasis=1", "event"), ("PFI", "event")],
)
def test_only_death_is_called_death(event, noun):
    assert event_noun(CohortSettings(event=event)) == noun


def test_a_slide_with_an_odd_number_of_tiles_is_pointed_out(bags, quick, tmp_path):
    np.save(bags.folder / "007.npy", np.ones((5000, 8)))
    assert "very many tiles (007: 5,000" in study(bags, tmp_path / "S", quick, task="subtype")[1]


def test_the_numbers_at_risk_stand_under_their_months():
    patients = pd.DataFrame({"time_months": [5, 30, 60, 2, 11, 13], "event": True, "risk": [-1, -1, 0, 1, 1, 1]})
    with house_style():
        counts = figures.kaplan_meier(patients, "Survival").axes[1]
    shown = {text.get_position(): int(text.get_text()) for text in counts.texts}
    assert (shown[0, 0], shown[0, 1], shown[60, 0], shown[60, 1]) == (3, 3, 1, 0)
