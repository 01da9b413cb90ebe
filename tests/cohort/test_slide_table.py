from pathlib import Path

import pytest

from hepascope.cohort.slide_table import read_slide_table
from hepascope.errors import InputError


def test_paths_are_relative_to_the_table(saved, tmp_path):
    path = saved("Slide;Patient;MPP;Site;Name\na\\1.svs;007;0,252;North;a1\n/scans/1.svs;;;;\n/scans/1.svs;;;;\n")
    first, second = read_slide_table(path).to_dict("records")
    assert first == {"path": tmp_path / "a" / "1.svs", "name": "a1", "patient": "007", "mpp": 0.252, "site": "North"}
    nothing = pytest.approx(float("nan"), nan_ok=True)
    assert second == {"path": Path("/scans/1.svs"), "name": None, "patient": None, "mpp": nothing, "site": None}


def test_only_the_slide_column_is_needed(saved):
    slides = read_slide_table(saved('slide\n"a, b.svs"\nc.svs\nTotal\n'))
    assert [path.name for path in slides["path"]] == ["a, b.svs", "c.svs"]
    assert slides.drop(columns="path").isna().all(axis=None)


@pytest.mark.parametrize("remark", ["```", "~~~", "* scanned twice", "# end of batch 1"])
def test_a_remark_is_no_slide(saved, remark):
    slides = read_slide_table(saved(f"{remark}\nslide,patient\n#1.svs,\n{remark}\n"))
    assert [path.name for path in slides["path"]] == ["#1.svs"]


def test_a_name_with_the_accents_of_a_mac_is_found(saved, tmp_path):
    (tmp_path / "Jose\u0301.svs").touch()
    assert read_slide_table(saved("slide\nJose\u0301.svs\n"))["path"][0].exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("patient,age\nA,1\n", "no 'slide' column"),
        ("slide,mpp\n", "lists no slides"),
        ("slide,mpp\na.svs,20x\n", "'mpp' should hold numbers.*'20x'"),
        ("slide,mpp\na.svs,0\n", "above 0"),
        ("slide,patient\na.svs,A\na.svs,B\n", "rows that differ"),
        ("slide,name\na.svs,x\nb.svs,x\n", "the name 'x'"),
        ("slide,name\na.svs,../x\n", "fit for a file name"),
    ],
)
def test_wrong_tables(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_slide_table(saved(content))
