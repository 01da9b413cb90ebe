"""The published TCGA tables, unedited."""

import pandas as pd
import pytest

from hepascope.cohort.imported_splits import read_splits
from hepascope.cohort.matching import NOT_DIAGNOSTIC, build_cohort
from hepascope.cohort.table import read_table
from hepascope.errors import InputError
from hepascope.settings import CohortSettings

CDR = "cdr/TCGA-CDR-SupplementalTableS1.xlsx"
CBIOPORTAL = "cbioportal/data_clinical_patient.txt"
GPFM = "gpfm/TCGA_LIHC_Splits.csv"
XENA = "xena/TCGA-LIHC.survival.tsv"


@pytest.fixture(scope="module")
def study(real_data):
    def build(*tables, bags=("lihc",), names=None, task="survival", **settings):
        names = names or [file.stem for bag in bags for file in sorted((real_data / "bags" / bag).glob("*.npy"))]
        clinical = tuple(real_data / "clinical" / table for table in tables)
        return build_cohort(pd.DataFrame({"slide": names}), CohortSettings(clinical=clinical, task=task, **settings))

    return build


@pytest.fixture(scope="module")
def reference(real_data):
    table = read_table(real_data / "clinical" / CDR)
    return table[table["type"] == "LIHC"].set_index("bcr_patient_barcode")


def test_cdr_overall_survival_needs_no_flags(study, reference):
    cohort = study(CDR)
    assert (cohort.table_patients, len(cohort.patients), cohort.patients["event"].sum()) == (11_160, 356, 127)
    days = reference.loc[cohort.patients.index, "OS.time"].astype(float)
    assert list(cohort.patients["time_months"]) == pytest.approx(list(days / 30.4375))
    assert cohort.patients["site"].value_counts().iloc[0] == 151
    assert cohort.warnings == []


def test_cdr_progression(study, reference):
    patients = study(CDR, time="PFI.time", event="PFI").patients
    assert list(patients["event"]) == list(reference.loc[patients.index, "PFI"] == "1")
    assert list(patients["time_months"] * 30.4375) == pytest.approx(
        list(map(float, reference.loc[patients.index, "PFI.time"]))
    )


def test_cdr_subtype(study):
    cohort = study(CDR, bags=("luad", "lusc"), task="subtype", label="type")
    assert set(cohort.patients["label"]) == {"LUAD", "LUSC"}
    assert cohort.slides["reason"].value_counts().to_dict() == {"": 1007, NOT_DIAGNOSTIC: 1}


def test_cdr_mixed_cancers_are_pointed_out(study):
    (warning,) = study(CDR, bags=("lihc", "chol")).warnings
    assert "--where 'type=LIHC'" in warning


@pytest.mark.parametrize(
    ("tables", "patients", "deaths"),
    [
        (["gdc/clinical.tsv"], 377, 132),
        ([CBIOPORTAL], 377, 132),
        ([XENA], 371, 133),
    ],
)
def test_other_downloads(study, reference, tables, patients, deaths):
    cohort = study(*tables, names=list(reference.index))
    # Patients without a positive time are in the table's count, but not in the cohort.
    timeless = cohort.slides.loc[cohort.slides["reason"].str.contains("time"), "patient"]
    assert cohort.table_patients == len(cohort.patients) + len(timeless) == patients
    assert cohort.patients["event"].sum() + (reference.loc[timeless, "OS"] == "1").sum() == deaths
    days = pd.to_numeric(reference.loc[cohort.patients.index, "OS.time"])
    assert ((cohort.patients["time_months"] * 30.4375 - days).abs() < 1).mean() > 0.98


def test_a_biotab_file_and_its_follow_up(study, reference, tmp_path):
    """The CDR's patients under a biotab's three header lines. Its `patient_id` is only a part of the barcode."""

    def save(name, rows):
        above = pd.DataFrame([rows.columns, ["CDE_ID:"] * rows.shape[1]], columns=rows.columns)
        pd.concat([above, rows]).replace("", "[Not Available]").to_csv(tmp_path / name, sep="\t", index=False)
        return tmp_path / name

    final = reference[["vital_status", "last_contact_days_to", "death_days_to"]].reset_index()
    enrolment = final.assign(vital_status="Alive", last_contact_days_to="0", death_days_to="[Not Applicable]")
    enrolment["patient_id"] = final["bcr_patient_barcode"].str[-4:]
    patients = study(save("patient.txt", enrolment), save("follow_up.txt", final)).patients
    pd.testing.assert_frame_equal(patients, study(CDR).patients)


@pytest.mark.parametrize("endpoint", ["OS", "recurrence"])
def test_cbioportals_web_table(study, real_data, tmp_path, endpoint):
    """The study file under its display names, with the columns that the site puts in front."""
    lines = (real_data / "clinical" / CBIOPORTAL).read_text().replace("[Not Available]", "NA").splitlines()
    header = "Study ID\tSample ID\t" + lines[0][1:].replace("Patient Identifier", "Patient ID")
    rows = [f"lihc_tcga\t{line.split()[1]}-01\t{line}" for line in lines[5:]]
    (tmp_path / "web.tsv").write_text("\n".join([header, *rows]))
    web, published = (study(file, endpoint=endpoint).patients for file in (tmp_path / "web.tsv", CBIOPORTAL))
    pd.testing.assert_frame_equal(web, published)


def test_gdc_covariates_are_those_of_the_liver_tumour(study):
    stages = study("gdc/clinical.tsv", covariates="stage=diagnoses.ajcc_pathologic_stage").covariates
    expected = study(CDR, covariates="stage=ajcc_pathologic_tumor_stage").covariates
    pd.testing.assert_frame_equal(stages, expected)


def test_xena_files_are_joined(study):
    joined = study("xena/TCGA-LIHC.clinical.tsv", XENA, where=("gender.demographic=female",)).patients
    alone = study(XENA).patients
    assert 100 < len(joined) < 130
    pd.testing.assert_frame_equal(joined, alone.loc[joined.index])


@pytest.mark.parametrize(
    ("table", "column", "dead"), [("pathfinder/TCGA.csv", "vital_status", 0), (GPFM, "censorship", 1)]
)
def test_bare_codes_are_asked_about(study, reference, table, column, dead):
    with pytest.raises(InputError, match=f"--event '{column}=VALUE'"):
        study(table)
    patients = study(table, event=f"{column}={dead}").patients
    assert len(patients) > 300
    assert (patients["event"] == (reference.loc[patients.index, "OS"] == "1")).mean() > 0.99


def test_days_to_death_expose_a_reversed_coding(study):
    with pytest.raises(InputError, match="looks reversed"):
        study("pathfinder/TCGA.csv", event="vital_status=1")


def test_published_splits(study, real_data):
    patients = study(GPFM, event="censorship=1").patients
    splits = read_splits(real_data / "clinical" / GPFM, patients).set_index("patient")
    published = read_table(real_data / "clinical" / GPFM).set_index("case_id")
    assert all(published.loc[patient, f"Fold {fold}"] == "val" for patient, fold in splits["fold"].items())

    file = real_data / "clinical" / "porpoise" / "splits_0.csv"
    with pytest.raises(InputError, match="--exclude"):
        read_splits(file, patients)
    lists = read_table(file)
    placed = patients[patients.index.isin([*lists["train"], *lists["val"]])]
    folds = read_splits(file, placed).set_index("patient")["fold"]
    assert folds.to_dict() == {patient: 0 if patient in set(lists["val"]) else -1 for patient in placed.index}
