"""What must hold for any geometry, sample, split, score and table. The examples are the same in every run."""

import csv
import itertools
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hepascope.cohort.imported_splits import read_splits
from hepascope.cohort.matching import build_cohort
from hepascope.cohort.splits import make_splits, site_splits
from hepascope.cohort.table import write_table
from hepascope.errors import InputError, UnsuitableSlideError
from hepascope.settings import CohortSettings
from hepascope.slides.annotations import qupath_feature, read_annotations, write_geojson
from hepascope.slides.regions import Box, Region, grid_corners
from hepascope.slides.slide import open_slide
from hepascope.slides.survey import Survey
from hepascope.slides.windows import WINDOW_UM, choose_windows
from hepascope.stats.classification import auc
from hepascope.stats.curves import kaplan_meier
from hepascope.stats.survival import c_index
from hepascope.tissue.sampling import category_slots

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)
RANDOM = st.integers(0, 2**32).map(np.random.default_rng)
ORIGIN = st.tuples(st.floats(0, 1e5), st.floats(0, 1e5))
OUTCOMES = st.lists(st.tuples(st.integers(1, 8), st.booleans(), st.integers(-3, 3)), min_size=2, max_size=25)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@seeded
@given(RANDOM, ORIGIN, st.floats(1, 40), st.floats(20, 600))
def test_a_grid_holds_all_of_a_region_once(random, origin_um, mpp, step_um):
    region = Region(random.random(random.integers(1, 40, 2)) < 0.4, mpp, origin_um)
    corners = grid_corners(region.extent, step_um).reshape(-1, 2)
    assert region.share_in(corners, step_um).sum() * step_um**2 == pytest.approx(region.area_um2, abs=1e-3)
    point = random.uniform(region.extent[:2], region.extent[2:], (1, 2))
    assert sum(Box(*corner, *(corner + step_um)).holds(point)[0] for corner in corners) == 1


@seeded
@given(RANDOM, ORIGIN)
def test_windows_never_overlap_and_each_holds_tissue(random, origin_um):
    tissue = np.kron(random.random(random.integers(1, 8, 2)) < 0.5, np.ones(random.integers(4, 30, 2), bool))
    try:
        corners = choose_windows(survey := Survey(tissue, 32, origin_um, tissue, np.zeros_like(tissue)), None)
    except UnsuitableSlideError:
        assume(False)
    assert (survey.tissue_in(corners, WINDOW_UM) > 0).all()
    assert all(np.abs(a - b).max() > WINDOW_UM - 1e-6 for a, b in itertools.combinations(corners, 2))


@seeded
@given(RANDOM, st.floats(0.2, 0.6), st.floats(1, 5))
def test_a_mark_is_read_where_it_lies_at_any_scale(folder, random, slide_mpp, coarser):
    pixels, (left, top) = np.full((400, 400, 3), 255, np.uint8), random.integers(100, 260, 2)
    pixels[top : top + 40, left : left + 40] = 0
    tifffile.imwrite(folder / "mark.tif", pixels, tile=(64, 64), compression="jpeg")
    centre_um, mpp = (np.array([left, top]) + 20) * slide_mpp, slide_mpp * coarser
    corner_um = centre_um - random.uniform(25, 35, 2) * mpp
    with open_slide(folder / "mark.tif", slide_mpp) as slide:
        dark = np.argwhere(slide.read(*corner_um, 64, mpp)[..., 1] < 128)
    assert corner_um + (dark.mean(axis=0)[::-1] + 0.5) * mpp == pytest.approx(centre_um, abs=mpp)


@seeded
@given(RANDOM, st.tuples(st.integers(0, 10**5), st.integers(0, 10**5)), st.text("a肝<>\"'\\/=\n&", min_size=1))
def test_an_outline_and_its_name_come_back_from_qupath_unchanged(folder, random, bounds_origin, name):
    shape, name = shapely.MultiPoint(random.integers(0, 10**5, (8, 2))).convex_hull, f"x{name}x"
    write_geojson(folder / "a.geojson", [qupath_feature(shape, bounds_origin, "annotation", (name, "#000000"))])
    assert read_annotations(folder / "a.geojson", bounds_origin)[name].equals(shape)


@seeded
@given(st.lists(st.integers(0, 10**5), min_size=1, max_size=12).filter(any), st.data())
def test_each_class_gets_its_share_of_a_sample_to_within_one_tile(counts, data):
    counts = np.array(counts)
    total = data.draw(st.integers(1, min(256, counts.sum())))
    slots = category_slots(counts, total)
    assert slots.sum() == total
    assert (slots <= counts).all()
    assert (np.abs(slots - total * counts / counts.sum()) <= 1).all()


@seeded
@given(RANDOM, st.integers(2, 5), st.integers(1, 2))
def test_splits_test_each_patient_once_keep_sites_whole_and_survive_a_file(folder, random, folds, repeats):
    count = random.integers(20, 50)
    patients = pd.DataFrame(
        {"event": np.arange(count) % 3 > 0, "site": random.integers(0, 9, count).astype(str)},
        index=pd.Index([f"{number:03d}" for number in range(count)], name="patient"),
    )
    by_site = site_splits(patients, folds, repeats, seed=int(count))
    assert by_site.join(patients, on="patient").groupby(["repeat", "site"])["fold"].nunique().max() == 1
    splits = pd.concat([make_splits(patients, folds, repeats, int(count)), by_site], ignore_index=True)
    assert (splits.groupby(["protocol", "repeat", "patient"]).size() == 1).sum() == 2 * repeats * count
    write_table(splits.sample(frac=1, random_state=random), folder / "splits.csv")
    pd.testing.assert_frame_equal(read_splits(folder / "splits.csv", patients), splits)


@seeded
@given(OUTCOMES)
def test_the_c_index_counts_pairs_and_depends_only_on_order(patients):
    pairs = [
        np.sign(risk - other_risk) / 2 + 0.5
        for (time, died, risk), (other_time, other_died, other_risk) in itertools.permutations(patients, 2)
        if died and (time < other_time or (time == other_time and not other_died))
    ]
    assume(pairs)
    time, event, risk = map(np.array, zip(*patients, strict=True))
    assert c_index(time, event, risk) == pytest.approx(np.mean(pairs))
    assert c_index(30 * time[::-1], event[::-1], -np.exp(risk[::-1])) == pytest.approx(1 - np.mean(pairs))


@seeded
@given(OUTCOMES)
def test_the_auc_counts_pairs(patients):
    _, label, score = map(np.array, zip(*patients, strict=True))
    assume(0 < label.sum() < len(label))
    share = 1 / (1 + np.exp(-score))
    expected = np.mean(np.sign(score[label, None] - score[~label])) / 2 + 0.5
    assert auc(label.astype(int), np.column_stack([1 - share, share])) == pytest.approx(expected)


@seeded
@given(OUTCOMES)
def test_kaplan_meier_only_falls_and_censoring_only_raises_it(patients):
    time, event, _ = map(np.array, zip(*patients, strict=True))
    grid = np.arange(10)
    censored, complete = kaplan_meier(time, event)(grid), kaplan_meier(time, np.ones_like(event))(grid)
    assert complete == pytest.approx((time > grid[:, None]).mean(axis=1))
    assert (np.diff(censored) <= 0).all()
    assert (complete - 1e-12 <= censored).all()


TIMES = [
    ("time_days", lambda start, days: [days]),
    ("OS (months)", lambda start, days: [f"{days / 30.4375:.4f}".replace(".", ",")]),
    ("生存时间（天）", lambda start, days: [f"{days:,}"]),
    *(
        (
            "手术日期|Last follow-up",
            lambda start, days, form=form: [form.format(start + timedelta(n)) for n in (0, days)],
        )
        for form in ("{:%d/%m/%Y}", "{:%m/%d/%y}", "{0.year}年{0.month}月{0.day}日", "{:%d %b %Y}")
    ),
]
EVENTS = [("event", "1", "0"), ("Status", "Dead", "alive"), ("DEATH", "yes", "No"), ("生存状态", "死亡", "存活")]


@settings(seeded, max_examples=120)
@given(
    RANDOM,
    st.sampled_from(TIMES),
    st.sampled_from(EVENTS),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "Liver cohort\n\n", "\ufeff", "# by A, B; and C\n"]),
    st.sampled_from(["{:03d}", "1.{}0", "肝-{}"]),
)
def test_a_table_in_any_mixture_of_forms_is_read_rightly_or_asked_about(
    folder, random, time, event, separator, above, id_form
):
    ids = [id_form.format(number) for number in range(1, random.integers(3, 8))]
    days, died = random.integers(200, 4000, len(ids)).tolist(), np.arange(len(ids)) % 2 == 0
    rows = [["Patient ID", *time[0].split("|"), event[0], "note"]]
    for patient, own_days, dead in zip(ids, days, died, strict=True):
        start = date(2005, 1, 1) + timedelta(int(random.integers(3000)))
        rows.append([patient, *time[1](start, own_days), event[2 - dead], random.choice(["", 'a, "b"; c', "x\ny"])])
    order = random.permutation(len(rows[0]))
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        file.write(above)
        writer = csv.writer(file, delimiter=separator, quoting=random.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]).item())
        writer.writerows([f"{row[column]}{' ' * random.integers(2)}" for column in order] for row in rows)
    try:
        found = build_cohort(
            pd.DataFrame({"slide": ids}), CohortSettings(clinical=folder / "table.csv", task="survival")
        )
    except InputError as error:
        if not any(flag in str(error) for flag in ("--date-order", "--decimal")):
            raise
        return
    assert list(found.patients.loc[ids, "time_months"] * 30.4375) == pytest.approx(days, abs=0.01)
    assert list(found.patients.loc[ids, "event"]) == list(died)
