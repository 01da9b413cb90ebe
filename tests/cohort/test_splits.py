import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hepascope.cohort.imported_splits import read_splits
from hepascope.cohort.splits import inner_folds, make_splits, strata
from hepascope.cohort.table import write_table
from hepascope.errors import InputError


def patients_with(**outcome):
    frame = pd.DataFrame(outcome)
    return frame.set_axis(pd.Index([f"{i:03}" for i in range(1, len(frame) + 1)], name="patient"))


FOUR = patients_with(label=list("ABAB"))
SLIDES = pd.DataFrame([{"slide": f"{patient}_{part}", "patient": patient} for patient in FOUR.index for part in "ab"])


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.integers(5, 30), min_size=2, max_size=4), st.integers(2, 5), st.integers(0, 2**40))
def test_folds_are_even_stratified_and_independent_of_row_order(sizes, folds, seed):
    patients = patients_with(label=np.repeat(list("ABCD")[: len(sizes)], sizes))
    splits = make_splits(patients, folds, 2, seed)
    pd.testing.assert_frame_equal(splits, make_splits(patients.sample(frac=1, random_state=0), folds, 2, seed))
    for _, repeat in splits.groupby("repeat"):
        assert list(repeat["patient"]) == list(patients.index)
        counts = pd.crosstab(repeat["fold"].to_numpy(), strata(patients))
        assert list(counts.index) == list(range(folds))
        assert np.ptp(counts.to_numpy(), axis=0).max() <= 1
        assert np.ptp(counts.to_numpy().sum(axis=1)) <= 1


def test_repeats_and_seeds_differ():
    patients = patients_with(event=[True, False] * 20)
    folds = [make_splits(patients, 5, 2, seed)["fold"].to_numpy().reshape(2, -1) for seed in (0, 1)]
    assert len(np.unique(np.concatenate(folds), axis=0)) == 4


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ({"event": [True] * 7}, "7 patients are too few for 5 folds. Give --folds 3"),
        ({"event": [True] * 3 + [False] * 9}, "3 of the 12 patients had the event.*--folds 3"),
        ({"label": ["HCC"] * 12}, "All 12 patients have the label 'HCC'"),
        ({"label": ["HCC"] * 12 + ["ICC"]}, "1 × ICC.*--where"),
    ],
)
def test_too_few(outcome, message):
    with pytest.raises(InputError, match=message):
        make_splits(patients_with(**outcome), 5, 1, 0)


def test_inner_folds_follow_the_rows_and_spread_a_rare_stratum():
    patients = patients_with(event=[True] * 2 + [False] * 18)
    folds = inner_folds(patients, 5, 3)
    assert list(np.bincount(folds)) == [4] * 5
    assert folds[0] != folds[1]
    assert list(inner_folds(patients[::-1], 5, 3)) == list(folds[::-1])


def test_our_own_splits_are_read_back(tmp_path):
    patients = patients_with(event=[True, False] * 15)
    splits = make_splits(patients, 11, 12, 0)
    splits = pd.concat([splits, splits[splits["repeat"] == 0].assign(protocol="sites")], ignore_index=True)
    write_table(splits.sample(frac=1, random_state=0), tmp_path / "splits.csv")
    pd.testing.assert_frame_equal(read_splits(tmp_path / "splits.csv", patients), splits)


@pytest.mark.parametrize(
    ("content", "folds"),
    [
        ("patient,fold\n001,1\n002,1\n003,2\n004,2\n999,3\n", [0, 0, 1, 1]),
        ("patient,fold\n1.0,0.0\n2.0,0\n3.0,-1\n4.0,-1\n", [0, 0, -1, -1]),
        ("patient,split\n001,train\n002,val\n003,Test\n004,test\n", [-1, -1, 0, 0]),
        ("case_id,Fold 0,Fold 1\n001,val,train\n002,val,train\n003,train,val\n004,train,val\n", [0, 0, 1, 1]),
        ("case_id\tfold_0\tfold_1\n001\ttest\tval\n002\ttest\ttrain\n003\tval\ttest\n004\ttrain\ttest\n", [0, 0, 1, 1]),
        (",train,val\n0,001,003\n1,002,\n2,004,\n", [-1, -1, 0, -1]),
        (",train,val,test\n0,001_a,002_a,003_a\n1,001_b,,004_a\n", [-1, -1, 0, 0]),
        (",train,val,test\n0,001,003,003\n1,002,004,004\n", [-1, -1, 0, 0]),
        ("```\nsep=;\nOur split\nMade;2024\ntrain;val\n001;003\n002\n004\n```\n", [-1, -1, 0, -1]),
        (",train,test\n001,True,False\n002,True,False\n003,False,True\n004,False,True\n", [-1, -1, 0, 0]),
    ],
)
def test_layouts(saved, content, folds):
    expected = {"patient": list(FOUR.index), "protocol": ["patients"] * 4, "repeat": [0] * 4, "fold": folds}
    assert read_splits(saved(content), FOUR, slides=SLIDES).to_dict("list") == expected


def test_a_folder_of_slide_lists(tmp_path):
    (tmp_path / "splits_2.csv").write_text("train,test\nw,y\nx,z\n")
    (tmp_path / "splits_10.csv").write_text("train,test\ny.svs,w.svs\nz.svs,x.svs\n")
    slides = pd.DataFrame({"slide": list("wxyz"), "patient": FOUR.index})
    assert list(read_splits(tmp_path, FOUR, slides=slides)["fold"]) == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("patient,fold\n001,0\n002,0\n003,1\n004,1\n001,1\n", "'001' are tested in two folds"),
        ("patient,fold\n001,0\n002,0\n003,1\n004,1\n001,-1\n", "'001' are both trained on and tested"),
        ("train,test\n001_a,001_b\n002,003\n004,\n", "'001' are both trained on and tested"),
        ("patient,fold_0,fold_1\n001,val,val\n002,val,train\n003,train,val\n004,train,train\n", "'001' are tested in"),
        ("patient,fold\n001,0\n002,1\n003,\n", "'003', '004'.*--exclude"),
        ("patient,fold\nP1,0\n", "it has 'P1', the cohort '001'"),
        ("patient,fold\n001,0\n002,1\n003,0\n004,1\n", "no patient with the label 'A' to train on"),
        ("patient,fold\n001,-1\n002,-1\n003,-1\n004,-1\n", "tests none"),
        ("patient,fold\n001,0\n002,0\n003,1\n004,one?\n", "'one\\?'"),
        ("patient,fold_0\n001,tset\n", "'tset'"),
        ("patient,protocol,fold\n001,x,0\n", "'protocol' must be"),
        ("patient,repeat,fold\n001,n/a,0\n", "each repeat should be a whole number"),
        ("patient,fold\n001,\n", "no rows with both"),
        ("patient,age\n001,50\n", "not a table of splits"),
    ],
)
def test_audit(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_splits(saved(content), FOUR, slides=SLIDES)
