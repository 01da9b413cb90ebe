from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import h5py
import jinja2
import numpy as np
import pandas as pd
import pytest
from PIL import ImageColor

from hepascope.explain.argus import explain_argus
from hepascope.explain.attention import BOX, load_windows, table_path
from hepascope.explain.composition import NUCLEUS_COLOURS
from hepascope.explain.subjects import Subjects
from hepascope.models.cases import Case
from hepascope.nuclei.columns import MEASURES
from hepascope.nuclei.storage import write_nuclei
from hepascope.nuclei.stored import SlideWindows
from hepascope.nuclei.windows import WINDOW_UM
from hepascope.report import wording
from hepascope.report.argus import argus_section
from hepascope.report.argus_pictures import PICTURE_PX
from hepascope.report.heat import FOOTER_PX
from hepascope.settings import Settings
from hepascope.slides.backend import Level
from hepascope.slides.slide import Slide

MPP = WINDOW_UM / 100
COLUMNS, ROWS = 5, 2
PINK, MARKER = (215, 130, 185), (120, 60, 150)
SQUARE_UM = np.array([(-8, -8), (8, -8), (8, 8), (-8, 8)])


def corners(first):
    return [(first[0] + column, first[1] + row) for row in range(ROWS) for column in range(COLUMNS)]


def marked_slide(first):
    """Tissue under every window, a rim of glass within the bounds, and a dark marker in the last window."""
    left, top = 100 * np.array(first)
    rgb = np.full((top + 100 * ROWS + 20, left + 100 * COLUMNS + 20, 3), 243, np.uint8)
    rgb[top:-20, left:-20], rgb[-120:-20, -120:-20] = PINK, MARKER
    rgb += np.random.default_rng(0).integers(0, 10, rgb.shape, np.uint8)
    x, y = max(left - 20, 0), max(top - 20, 0)
    backend = SimpleNamespace(
        levels=[Level(rgb.shape[1], rgb.shape[0], (1.0, 1.0))],
        bounds=(x, y, rgb.shape[1] - x, rgb.shape[0] - y),
        read=lambda level, x, y, width, height: rgb[y : y + height, x : x + width],
        close=lambda: None,
    )
    return Slide(Path("marked.tiff"), backend, MPP)


def stored_windows(stem, first, last_types):
    """Each window has one lymphocyte, but the last, whose nuclei run along its top edge from the far corner."""
    with h5py.File(stem.with_suffix(".h5"), "w") as file:
        file["features"], file["coords"] = np.zeros((COLUMNS * ROWS, 2)), 100 * np.array(corners(first))
        file["coords"].attrs["mpp"] = MPP

    def nuclei(window):
        types = last_types if window == corners(first)[-1] else ["inflammatory"]
        xy_um = np.array(window) * WINDOW_UM + np.array([(540 - 20 * i, 20) for i in range(len(types))]).reshape(-1, 2)
        columns = {"x_um": xy_um[:, 0], "y_um": xy_um[:, 1], "type": types, "outline": [xy + SQUARE_UM for xy in xy_um]}
        return window, pd.DataFrame(columns | dict.fromkeys(MEASURES, 1.0))

    path = stem.with_suffix(".parquet")
    write_nuclei(path, map(nuclei, corners(first)), fingerprint="", grid_origin_um=(0, 0), tells_tumour=False)
    return SlideWindows(stem.with_suffix(".h5"), path)


class LooksAtLastWindows:
    def __init__(self, weight):
        self.weight, self.seen = weight, []

    def attention(self, case):
        self.seen += case.slides
        weights = np.concatenate([[1] * (COLUMNS * ROWS - 1) + [self.weight + i] for i in range(len(case.slides))])
        return weights / weights.sum()


def make_subjects(folder, patients=8, first=(0, 0), members=None):
    """Odd patients have ICC and more stroma. Patient 0 has two slides. ARGUS is wrong about patient 3."""
    ids, cases = [f"{number:03d}" for number in range(patients)], {}
    for number, patient in enumerate(ids):
        slides = (f"{patient}/a", f"{patient}/b")[: 2 if number == 0 else 1]
        stromal = 1 + number // 2 + 5 * (number % 2)
        types = [["stromal"] * stromal + ["epithelial"] * (10 - stromal), ["dead"] * 10]
        windows = (stored_windows(folder / f"{patient}-{i}", first, types[i]) for i in range(len(slides)))
        cases[patient] = Case(windows=tuple(windows), slides=slides)
    p_icc = pd.Series([0.1, 0.9, 0.2, 0.05, 0.3, 0.7, 0.4, 0.8][:patients], ids)
    members = members or [[LooksAtLastWindows(11)], [LooksAtLastWindows(11)]]
    return Subjects(
        cases=cases,
        outcomes=pd.DataFrame({"label": (["HCC", "ICC"] * 4)[:patients]}, ids),
        scores={
            "argus": pd.DataFrame(
                {"p_HCC": 1 - p_icc, "p_ICC": p_icc, "predicted": np.where(p_icc > 0.5, "ICC", "HCC")}
            )
        },
        panels=lambda _: (([SimpleNamespace(members=own)], ids[4 * i : 4 * i + 4]) for i, own in enumerate(members)),
        fingerprints={"argus": "first"},
        open_slide=lambda _: marked_slide(first),
        settings=Settings(slides=folder),
        folder=folder / "explanations",
    )


def section_of(subjects):
    return argus_section(explain_argus(subjects), subjects)


def page(section):
    loader = jinja2.PackageLoader("hepascope.report")
    template = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    addresses = {kind: {name: name for name in getattr(section, kind)} for kind in ("figures", "pictures")}
    return template.get_template(section.template).render(
        facts=section.facts, tables=section.tables, wording=wording, **addresses
    )


def examples(section):
    return [(row["example"].group, row["example"].role, row["patient"]) for row in section.facts["shown"]]


@pytest.mark.parametrize("first", [(0, 0), (7, 3)])
def test_a_marker_in_the_far_corner_is_drawn_there_with_or_without_bounds(tmp_path, first):
    subjects = make_subjects(tmp_path, patients=1, first=first)
    pictures = section_of(subjects).pictures
    top = load_windows(subjects.folder, "000/b").loc[0, BOX]
    assert (top / WINDOW_UM - np.tile(first, 2)).tolist() == pytest.approx([COLUMNS - 1, ROWS - 1, COLUMNS, ROWS])

    red, _, blue = pictures["attention_1_map"][:-FOOTER_PX].astype(int).transpose(2, 0, 1)
    rows, columns = np.nonzero(red - blue > 100)  # yellow, the most attention
    assert np.median(columns) / red.shape[1] == pytest.approx(0.88, abs=0.05)
    assert np.median(rows) / red.shape[0] == pytest.approx(0.7, abs=0.12)
    assert (red == blue)[-12:].all()  # the glass stays grey

    window = pictures["attention_1_window_1"]
    assert np.median(window, axis=(0, 1)) == pytest.approx(np.add(MARKER, 4.5), abs=2)
    x, y = np.rint(np.array([540, 20]) * PICTURE_PX / WINDOW_UM).astype(int)
    assert tuple(window[y, x]) == ImageColor.getrgb(NUCLEUS_COLOURS["dead"])


def test_only_top_windows_are_counted_and_a_patients_slides_count_together(tmp_path):
    explanation = explain_argus(make_subjects(tmp_path))
    cells = explanation.cells
    assert cells.slides.loc["000/a"].to_dict() == {
        "nuclei": 10,
        "tumour or epithelial": 0.9,
        "inflammatory": 0,
        "stromal": 0.1,
        "dead": 0,
    }
    assert cells.patients.loc["000"].tolist() == [20, 0.45, 0, 0.05, 0.5]
    assert explanation.slides.loc["001/a"].tolist() == ["001", 10, 1, pytest.approx(1), pytest.approx(0.55)]
    assert cells.tests.set_index("type").loc["stromal", "h"] == pytest.approx(16 / 3)  # no overlap, four a side


def test_attention_is_the_mean_of_the_members_that_did_not_train_on_the_patient(tmp_path):
    members = [[LooksAtLastWindows(1), LooksAtLastWindows(11)], [LooksAtLastWindows(91)]]
    slides = explain_argus(make_subjects(tmp_path, members=members)).slides
    assert slides.loc[["003/a", "004/a"], "top_attention"].tolist() == pytest.approx([(0.1 + 0.55) / 2, 0.91])


def test_stored_attention_is_reused_until_it_is_lost_or_the_model_changes(tmp_path):
    member = LooksAtLastWindows(11)
    subjects = make_subjects(tmp_path, patients=3, members=[[member]])
    first = explain_argus(subjects)
    pd.testing.assert_frame_equal(explain_argus(replace(subjects, panels=None)).slides, first.slides)
    member.seen.clear()
    table_path(subjects.folder, "002/a").unlink()
    explain_argus(subjects)
    assert member.seen == ["002/a"]
    member.weight = 91
    changed = explain_argus(replace(subjects, fingerprints={"argus": "second"}))
    assert changed.slides.loc["001/a", "top_attention"] == pytest.approx(0.91)


def test_the_report_shows_each_classes_median_and_worst_patient_even_without_the_slides(tmp_path):
    section = section_of(replace(make_subjects(tmp_path), open_slide=lambda _: None))
    assert examples(section) == [
        ("HCC", "median", "004"),
        ("HCC", "least sure", "006"),
        ("ICC", "median", "005"),
        ("ICC", "worst mistake", "003"),
    ]
    for words in ("Called HCC, with probability 0.95: wrong", "cannot be read", "one group", "Holm-adjusted"):
        assert words in page(section)


def test_survival_is_grouped_by_risk_and_shows_the_outcomes_that_fit_worst(tmp_path):
    subjects = make_subjects(tmp_path)
    ids = list(subjects.cases)
    outcomes = pd.DataFrame({"time_months": [9, 1, 5, 60, 3, 4, 80, 2], "event": [1, 0, 1, 0, 1, 1, 0, 1]}, ids)
    scores = {"argus": pd.DataFrame({"risk": [-2, -1.5, -3, 0, 1, 2, 3, 4]}, ids)}
    section = section_of(replace(subjects, outcomes=outcomes, scores=scores, open_slide=lambda _: None))
    assert examples(section) == [
        ("High risk", "median", "005"),
        ("High risk", "followed the longest", "006"),
        ("Low risk", "median", "001"),
        ("Low risk", "earliest event", "002"),
    ]
    assert "Risk +3.00; censored at 80.0 months" in page(section)


@pytest.mark.parametrize(
    ("scores", "group"),
    [({"risk": [0.5]}, "High risk"), ({"p_HCC": [0.6], "p_ICC": [0.4], "predicted": ["ICC"]}, "ICC")],
)
def test_one_new_patient_without_an_outcome_is_explained_without_a_test(tmp_path, scores, group):
    subjects = make_subjects(tmp_path, patients=1)
    scores = {"argus": pd.DataFrame(scores, ["000"])}
    section = section_of(replace(subjects, outcomes=subjects.outcomes[[]], scores=scores))
    assert examples(section) == [(group, "only patient", "000")]
    assert "There is no test" in page(section)


def test_without_cell_graphs_there_are_maps_and_windows_but_no_counts(tmp_path):
    subjects = make_subjects(tmp_path, patients=1)
    case = subjects.cases["000"]
    bare = replace(case, windows=tuple(replace(each, nuclei_path=None) for each in case.windows))
    section = section_of(replace(subjects, cases={"000": bare}))
    assert "attention_1_window_1" in section.pictures
    assert "no nuclei were counted" in page(section)


def test_windows_without_nuclei_are_said_to_be_so(tmp_path):
    subjects = make_subjects(tmp_path, patients=1)
    empty = Case(windows=(stored_windows(tmp_path / "empty", (0, 0), []),), slides=("empty",))
    assert "No nuclei were found" in page(section_of(replace(subjects, cases={"000": empty})))
