import contextlib
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hepascope.cohort import table
from hepascope.cohort.table import read_table, write_table
from hepascope.errors import InputError


def test_workbook_cells_are_text(saved):
    path = saved([["Notes"], ["Made in 2020"]], [["patient", "x"], [12, 1.5], ["007", None], [123456789012, "NA"]])
    assert read_table(path).to_dict("list") == {"patient": ["12", "007", "123456789012"], "x": ["1.5", "", "NA"]}


def test_a_cell_merged_downwards_holds_for_each_row(saved):
    path = saved([[], [None, "patient", "slide"], [None, "A", "x"], [None, None, "y"], [None, "B", "z"]])
    workbook = openpyxl.load_workbook(path)
    workbook.worksheets[0].merge_cells("B3:B4")
    workbook.save(path)
    assert list(read_table(path)["patient"]) == ["A", "A", "B"]


def test_a_sparse_header_is_still_the_header(saved):
    assert list(read_table(saved(",train,val\n0,a,b\n1,c,d\n")).columns) == ["column 1", "train", "val"]


def test_western_windows_text_is_not_garbled(saved):
    path = saved("patient,label\nMüller,é\n", encoding="cp1252")
    with pytest.raises(InputError, match="--table-encoding"):
        read_table(path)
    assert read_table(path, "cp1252").to_numpy().tolist() == [["Müller", "é"]]
    with pytest.raises(InputError, match="not known"):
        read_table(path, "klingon")


def test_a_long_link_does_not_stall_the_sniffer(saved):
    link = "http://" + "a." * 10_000 + " "
    assert list(read_table(saved(f"patient;link\nA;{link}\n"))["link"]) == [link.strip()]


def test_files_that_are_no_table(tmp_path):
    with pytest.raises(InputError, match="no table at"):
        read_table(tmp_path / "absent.csv")
    (tmp_path / "broken.xlsx").write_text("patient\nA\n")
    with pytest.raises(InputError, match="cannot be opened as a workbook"):
        read_table(tmp_path / "broken.xlsx")


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 20), ("MAX_ROWS", 3), ("MAX_COLUMNS", 1), ("MAX_CELLS", 9)])
def test_limits(saved, monkeypatch, limit, value):
    paths = [saved("patient,x\n" + "a,b\n" * 9), saved([["patient", "x"]] + [["a", "b"]] * 9)]
    monkeypatch.setattr(table, limit, value)
    for path in paths:
        with pytest.raises(InputError, match="past the limit"):
            read_table(path)


def test_a_workbook_is_measured_unpacked(saved, monkeypatch):
    path = saved([["patient"], ["a"]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(200_000))
    monkeypatch.setattr(table, "MAX_BYTES", 100_000)
    with pytest.raises(InputError, match="past the limit"):
        read_table(path)


@pytest.mark.parametrize("corner", ["XFD1048576", "AZ400000"])
def test_a_stray_cell_far_away_is_refused_under_the_memory_cap(saved, monkeypatch, corner):
    path = saved([["patient", "x"], ["a", "b"]])
    workbook = openpyxl.load_workbook(path)
    workbook.worksheets[0][corner] = "stray"
    workbook.save(path)
    monkeypatch.setattr(table, "MAX_WORKBOOK_MEMORY_BYTES", 150_000_000)
    with pytest.raises(InputError, match=r"limit.*stray cells"):
        read_table(path)


def test_one_long_text_in_many_cells_is_refused_under_the_memory_cap(saved, monkeypatch, tmp_path):
    with zipfile.ZipFile(saved([[1]])) as small:
        parts = {name: small.read(name).decode() for name in small.namelist()}
    parts["xl/sharedStrings.xml"] = f"<sst><si><t>{'x' * 32_000}</t></si></sst>"
    rows = '<row><c t="s"><v>0</v></c></row>' * 20_000
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as big:
        for name, text in parts.items():
            big.writestr(name, text.replace("</sheetData>", rows + "</sheetData>"))
    monkeypatch.setattr(table, "MAX_WORKBOOK_MEMORY_BYTES", 150_000_000)
    with pytest.raises(InputError, match="past the limit"):
        read_table(tmp_path / "a.xlsx")


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    ids = ["=1+1", "@A1", "-x", "+a", "'=b", "007", "-5"]
    write_table(pd.DataFrame({"patient": ids, "=p": -0.5, "mixed": [-1e-9, None, *"abcde"]}), tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[:3] == ["patient,'=p,mixed", "'=1+1,-0.5,-1e-09", "'@A1,-0.5,"]
    assert [line.split(",")[0] for line in lines[3:]] == ["'-x", "'+a", "''=b", "007", "-5"]
    assert list(read_table(tmp_path / "out.csv")["patient"]) == ids


ID = st.text("aé肝01 ,;\t\n\"'=-@#.\\", min_size=1, max_size=8).filter(lambda text: text == text.strip())


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.tuples(ID, ID), min_size=1, max_size=5))
def test_written_ids_are_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    write_table(pd.DataFrame(rows, columns=["slide", "patient"]), path)
    assert read_table(path).to_numpy().tolist() == [list(row) for row in rows]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(st.sampled_from([*',;\t\n\r"# \0', "patient", "a", "1", "CDE_ID:", "column 1"]), max_size=25))
def test_any_text_is_a_table_or_a_clear_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(pieces))
    with contextlib.suppress(InputError):
        frame = read_table(path)
        assert frame.columns.is_unique
        assert all(isinstance(cell, str) for cell in frame.to_numpy().ravel())
