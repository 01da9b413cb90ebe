import pandas as pd
import pytest

from hepascope.cohort.matching import EXCLUDED, NO_PATTERN, NO_ROW, NOT_DIAGNOSTIC, NOT_LISTED
from hepascope.errors import InputError
from hepascope.slides.discover import SUFFIXES

TCGA = [
    "TCGA-AB-0001-01Z-00-DX1.F00",
    "TCGA-AB-0001-01Z-00-DX2.BA2",
    "TCGA-AB-0001-01A-01-TS1.C0F",
    "TCGA-CD-0002-11Z-00-DX1.FEE",
    "TCGA-CD-0002-01Z-00-DX1.BEE",
]


def survival(*patients, column="patient"):
    return f"{column},time_months,event\n" + "".join(f"{name},{10 + i},1\n" for i, name in enumerate(patients))


def outcome(cohort):
    """Each slide's patient, or else why it is not used."""
    return [row.reason or row.patient for row in cohort.slides.itertuples()]


def test_names_that_begin_with_an_id(cohort_of):
    cohort = cohort_of(["P1", "P1_HE2", "p10-a", "P10 (2)", "P100", "P1A"], survival("P1", "P10", "P7"))
    assert outcome(cohort) == ["P1", "P1", "P10", "P10", NO_ROW, NO_ROW]
    assert (cohort.table_patients, cohort.without_slides) == (3, ("P7",))


def test_ids_are_text(cohort_of):
    ids = ["007", "7", "1.1", "1.10", "1e3", "肝12"]
    cohort = cohort_of(ids, survival(*ids))
    assert outcome(cohort) == ids
    assert list(cohort.patients.index) == sorted(ids)


def test_lost_zeros_are_forgiven_only_where_no_one_else_has_the_number(cohort_of):
    cohort = cohort_of(["001_a", "001_b", "2", "002", "03", "003", "4"], survival("1", "2", "3", "4.0"))
    assert outcome(cohort) == ["1", "1", "2", NO_ROW, NO_ROW, NO_ROW, "4.0"]


@pytest.mark.parametrize(("slide", "patients"), [("P1_2_HE", ["P1", "P1_2"]), ("12.5", ["12", "12.3"])])
def test_a_name_that_fits_two_patients_stops(cohort_of, slide, patients):
    with pytest.raises(InputError, match=r"could belong to .*--patient-pattern"):
        cohort_of([slide], survival(*patients))


def test_pattern(cohort_of):
    slides = ["HE_P1_a", "HE_P1_b", "HE_P2", "HE_P3", "control"]
    expected = ["P1", "P1", "P2", NO_ROW, NO_PATTERN]
    for pattern in (r"P\d+", r"_(P\d+)", r"(HE)_(?P<patient>P\d+)"):
        assert outcome(cohort_of(slides, survival("P1", "P2"), patient_pattern=pattern)) == expected
    for pattern, message in (("(", "not a regular expression"), ("Q", "finds nothing")):
        with pytest.raises(InputError, match=message):
            cohort_of(slides, survival("P1"), patient_pattern=pattern)


def test_no_match_shows_both_sides(cohort_of):
    with pytest.raises(InputError, match=r"'scan1', 'scan2'; the table has 'P1', 'P2'.*--patient .*--patient-pattern"):
        cohort_of(["scan1", "scan2"], survival("P1", "P2"))


def test_slide_column(cohort_of):
    table = "patient,slide,time_months,event\nA,C:\\scans\\x.1.SVS,9,1\nA,y.ome.tif; /d/z.h5,9,1\nB,w,8,0\nC,,7,0\n"
    cohort = cohort_of(["x.1", "y", "z", "w_HE", "A_normal", "C_1", "v"], table)
    assert outcome(cohort) == ["A", "A", "A", "B", NOT_LISTED, "C", NO_ROW]


def test_a_repeated_id_beside_slides_is_the_patient(cohort_of):
    cohort = cohort_of(list("xyz"), "ID,slide,label\n1,x,A\n1,y,A\n2,z,B\n", task="subtype")
    assert (outcome(cohort), cohort.warnings) == (["1", "1", "2"], [])
    cohort = cohort_of(list("xyz"), "ID,slide,label\n1,x,A\n2,y,A\n3,z,B\n", task="subtype")
    assert outcome(cohort) == ["x", "y", "z"]
    assert "each of its slides counts as a different patient" in cohort.warnings[0]


def test_a_slide_of_two_patients_stops(cohort_of):
    table = "patient,slide,time_months,event\nA,x,9,1\nB,x,8,0\nB,y,8,0\n"
    with pytest.raises(InputError, match="'x' is given to more than one patient: 'A', 'B'"):
        cohort_of(["x"], table)
    with pytest.raises(InputError, match="'y' is given to more than one patient: 'A', 'B'"):
        cohort_of({"slide": ["y"], "patient": ["A"]}, table)


def test_a_slide_without_its_patient_stops(cohort_of):
    with pytest.raises(InputError, match="'patient' is empty beside the slides 's2'"):
        cohort_of(["s1", "s2"], "patient,slide,time_months,event\nA,s1,9,1\n,s2,,\n")


def test_given_patients(cohort_of):
    slides = {"slide": ["x", "y", "z"], "patient": ["a", "A", "B"]}
    assert outcome(cohort_of(slides, survival("A", "B"))) == ["A", "A", "B"]
    assert outcome(cohort_of(slides, "slide,label\nx,HCC\ny,HCC\nz,ICC\n", task="subtype")) == ["A", "A", "B"]


@pytest.mark.parametrize("names", [["P1_HE1", "P1_HE2", "P2_HE1"], ["P1a", "P1b", "P2"], ["P1", "P1 (2)", "P2"]])
@pytest.mark.parametrize("column", ["slide", "patient", "id"])
@pytest.mark.parametrize("task", ["survival", "subtype"])
def test_one_patients_slides_never_become_several_patients(cohort_of, names, column, task):
    table = f"{column},time_months,event,label\n{names[0]},9,1,A\n{names[1]},9,1,A\n{names[2]},20,0,B\n"
    with pytest.raises(InputError, match="suggest one"):
        cohort_of(names, table, task=task)
    assert outcome(cohort_of(names, table, task=task, patient_pattern=r"P\d")) == ["P1", "P1", "P2"]
    assert outcome(cohort_of(names, table, task=task, patient=column)) == names


@pytest.mark.parametrize("task", ["survival", "subtype"])
def test_case_numbers_of_one_year_are_not_one_patient(cohort_of, task):
    names = [f"S19-{i:03}" for i in range(30)] + ["S20-001", "S20-002"]
    rows = [f"{name},{min(i, 30) + 7},0,{'AB'[i < 15]}\n" for i, name in enumerate(names)]
    assert outcome(cohort_of(names, "patient,time_months,event,label\n" + "".join(rows), task=task)) == names


def test_tcga_slides(cohort_of):
    cohort = cohort_of(TCGA, survival("tcga.ab.0001", "TCGA-CD-0002-01A", column="barcode"))
    assert outcome(cohort) == ["TCGA-AB-0001", "TCGA-AB-0001", NOT_DIAGNOSTIC, NOT_DIAGNOSTIC, "TCGA-CD-0002"]
    assert list(cohort.patients["site"]) == ["AB", "CD"]


def test_without_a_table(cohort_of):
    cohort = cohort_of({"slide": [*TCGA[2:4], "x", "P1_a", "P1_b"], "patient": [None, None, "X", None, None]})
    assert outcome(cohort) == ["TCGA-AB-0001", "TCGA-CD-0002", "X", "P1_a", "P1_b"]
    assert cohort.patients.to_dict("list") == {"site": [None, None, "AB", "CD", None]}
    assert "'P1_a', 'P1_b' look like one patient's" in cohort.warnings[0]
    assert outcome(cohort_of(["P1_a", "P1_b"], patient_pattern="^[^_]+")) == ["P1", "P1"]


def test_without_a_task_slides_are_only_matched(cohort_of):
    cohort = cohort_of(["A", "B"], "patient,age\nA,50\n", task=None)
    assert (outcome(cohort), list(cohort.patients.columns)) == (["A", NO_ROW], ["site"])


def test_files_add_columns_and_patients(cohort_of):
    slides = "Patient,slide\nA,x\nB,y\nC,z\n"
    arms = "case_id,arm,hospital\nA,1,North\nB,1.0,north \nC,2,North\n"
    cohort = cohort_of(["x", "y", "z"], slides, survival("A"), survival("B", "C").upper(), arms, where=("ARM=1",))
    assert outcome(cohort) == ["A", "B", "left out by --where ARM=1"]
    assert list(cohort.patients["site"]) == ["North", "North"]


def test_where(cohort_of):
    table = 'patient,slide,tissue,label\nA,a1,tumour,x\nA,a2,normal,n\nB,b1,"HCC, NOS",y\nC,c1,,y\nD,d1,tumour,y\n'
    where = "tissue=Tumour,hcc, NOS"
    cohort = cohort_of(["a1", "a2", "b1", "c1"], table, task="subtype", where=(where,))
    assert outcome(cohort) == ["A", f"left out by --where {where}", "B", f"left out by --where {where}"]
    assert (cohort.table_patients, cohort.without_slides) == (4, ("D",))
    for wrong, message in (
        ("tissue=tumor", "never holds 'tumor'"),
        ("organ=x", "does not have"),
        ("tissue", "no value"),
    ):
        with pytest.raises(InputError, match=message):
            cohort_of(["a1"], table, task="subtype", where=(wrong,))
    with pytest.raises(InputError, match="None of the 1 slides can be used: 1 × left out by --where"):
        cohort_of(["a1"], table, task="subtype", where=("tissue=normal",))


@pytest.mark.parametrize(
    "listing",
    [
        "P1\nP2_b.svs\n",
        "p1, P2_b",
        "# blurred\nP1\n\nP2_b\n",
        "P1  # withdrew\nP2_b # blurred\n",
        "id,why\nP1,withdrew\nP2_b,blurred\n",
        "patient,slide\nP1,\nP2,P2_b\n",
        "```csv\nid,repeats\nP1,P2\nP2_b,\n```\n",
        "sep=;\nLeft out in 2024\nRows;2\n\nid;repeats\nP1;P2\nP2_b;\n",
        "P1\nslide\nP2_b\n",
        "P1,sample\nP2_b,blurred\n",
        "P1, P2_b\n",
    ],
)
def test_exclude(cohort_of, saved, listing):
    slides = ["P1_a", "P1_b", "P2_a", "P2_b"]
    cohort = cohort_of(slides, survival("P1", "P1", "P2"), exclude=saved(listing))
    assert (outcome(cohort), cohort.warnings) == ([EXCLUDED, EXCLUDED, "P2", EXCLUDED], [])


def test_an_exclusion_of_two_columns_needs_a_header(cohort_of, saved):
    with pytest.raises(InputError, match=r"one line names '1', '003'.*above the column"):
        cohort_of(["001", "002", "003"], exclude=saved("0,002\n1,003\n"))


def test_exclude_by_barcode_and_unknown_entries(cohort_of, saved):
    cohort = cohort_of(TCGA, exclude=saved("TCGA-AB-0001-01Z-00-DX2\nTCGA-CD-0002\nP9\n"))
    assert outcome(cohort) == ["TCGA-AB-0001", EXCLUDED, "TCGA-AB-0001", EXCLUDED, EXCLUDED]
    assert cohort.warnings == ["--exclude lists 'P9', which match no patient or slide."]


def test_labels_have_one_spelling(cohort_of):
    table = "patient,Subtype\na,hcc\nb,HCC \nc,HCC.\nd,None\ne,NA\nf,1.0\ng,1\n"
    cohort = cohort_of(list("abcdefg"), table, task="subtype")
    assert list(cohort.patients["label"]) == ["HCC", "HCC", "HCC", "None", "1", "1"]
    with pytest.raises(InputError, match="more than one label for 'a'"):
        cohort_of(["a"], table + "a,ICC\n", task="subtype")


def test_mixed_cancers_are_pointed_out(cohort_of):
    table = "patient,time_months,event,label\na,9,1,HCC\nb,8,1,ICC\nc,7,1,HCC\n"
    assert "mixes cancer types ('label': 2 HCC, 1 ICC)" in cohort_of(list("abc"), table).warnings[0]
    assert cohort_of(list("abc"), table, where=("label=HCC",)).warnings == []


def test_sites(cohort_of):
    slides = {"slide": ["a", "b_1", "b_2", "c"], "site": ["West", "East", "West", "west"]}
    cohort = cohort_of(slides, "patient,Klinik\na,North\nb,\nc,\n", task=None, site="klinik")
    assert [site and site.lower() for site in cohort.patients["site"]] == ["north", None, "west"]
    assert "'b' have more than one site" in cohort.warnings[0]


def test_without_drops_slides_and_patients_left_with_none(cohort_of):
    cohort = cohort_of(["A_1", "A_2", "B_1", "C_1"], survival("A", "B"))
    smaller = cohort.without({"A_1": "no tissue", "B_1": "unreadable", "C_1": "no tissue"})
    assert outcome(smaller) == ["no tissue", "A", "unreadable", NO_ROW]
    pd.testing.assert_frame_equal(smaller.patients, cohort.patients.loc[["A"]])
    assert outcome(cohort) == ["A", "A", "B", NO_ROW]


def test_a_table_may_list_a_slide_with_any_extension_that_is_found(cohort_of):
    files = {f"scan{number}": suffix for number, suffix in enumerate(sorted(SUFFIXES))}
    rows = "".join(f"of {name},{name}{suffix},HCC\n" for name, suffix in files.items())
    slides = cohort_of(list(files), f"patient,slide,label\n{rows}", task="subtype").slides
    assert list(slides["patient"]) == [f"of {name}" for name in files]


def test_a_pattern_with_a_huge_count_is_refused(cohort_of):
    with pytest.raises(InputError, match="not a regular expression"):
        cohort_of(["a"], patient_pattern="a{99999999999999999999}")
