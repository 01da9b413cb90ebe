"""File names that do not match the clinical table, and names that are not what a file system expects."""

import os
import sys

import pytest

import hepascope as hs
from hepascope.cohort.table import read_table, write_table


@pytest.fixture
def check(bags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda slides=bags.folder, **flags: hs.check(slides, clinical=bags.clinical, task="survival", **flags)


def rename(bags, patients):
    for patient in patients:
        (bags.folder / f"{patient}.npy").rename(bags.folder / f"切片 x{patient}.npy")


def test_matching_names_leave_no_file_even_if_a_slide_has_no_row(check, bags, tmp_path):
    bags.table = bags.table[1:]
    bags.save()
    before = set(tmp_path.rglob("*"))
    assert check().summary["patients"] == 59
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk"])
def test_where_no_name_matches_both_sides_are_shown_and_the_filled_in_table_works(check, bags, tmp_path, encoding):
    expected = check().summary["events"]
    rename(bags, bags.table["patient"])
    with pytest.raises(hs.InputError, match=r"(?s)called '切片 x000'.*table has '000'.*slides-to-match\.csv"):
        check(table_encoding=encoding)
    table = read_table(tmp_path / "slides-to-match.csv", encoding)
    assert (list(table.columns), set(table["patient"])) == (["slide", "patient"], {""})
    write_table(table.assign(patient=table["slide"].str[-7:-4]), tmp_path / "slides-to-match.csv", encoding)
    summary = check(tmp_path / "slides-to-match.csv", table_encoding=encoding).summary
    assert (summary["patients"], summary["events"]) == (60, expected)


def test_only_the_unmatched_are_left_to_fill_in_and_edits_are_never_overwritten(check, bags, tmp_path, capsys):
    rename(bags, ["003", "007"])
    check(), check()
    printed = "".join(capsys.readouterr())
    assert "切片 x003, 切片 x007" in printed
    assert "had no slide: 003, 007" in printed
    (first,) = tmp_path.glob("slides-to-match*")
    assert read_table(first)["patient"].tolist() == [*bags.table["patient"].drop([3, 7]), "", ""]

    first.write_bytes(edited := first.read_bytes().replace(b"x003.npy,", b"x003.npy,003"))
    assert check().summary["patients"] == 58
    assert first.read_bytes() == edited
    assert (tmp_path / "slides-to-match-2.csv").exists()
    assert check(first).summary["patients"] == 59


@pytest.mark.skipif(sys.platform != "linux", reason="other systems hold only legible names")
def test_a_file_name_in_another_encoding_is_refused_with_the_way_to_mend_it(check, bags):
    (bags.folder / "000.npy").rename(bags.folder / os.fsdecode("肝000.npy".encode("gbk")))
    with pytest.raises(hs.InputError, match="convmv"):
        check()
