"""The column names that need no flag, and finding a column by name."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from hepascope.errors import InputError


def name_key(name: str) -> str:
    """What is left of a header without case, spaces and punctuation: `Time (months)` is `time_months`."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[^\w+]|_", "", folded) or folded


def _names(names: str, gdc: str = "") -> tuple[str, ...]:
    """Keys in order of preference. GDC writes a field as `group.field`, Xena as `field.group`, others as `field`."""
    fields = [field.split(".") for field in gdc.split()]
    spellings = [name for group, field in fields for name in (group + field, field + group, field)]
    return tuple(name_key(name) for name in [*names.split(), *spellings])


# Beside `bcr_patient_barcode`, TCGA's `patient_id` holds only the barcode's last field.
PATIENT = _names(
    "patient bcr_patient_barcode patient_id cases.submitter_id case_submitter_id submitter_id case_id subject_id "
    "participant_id patient_no patient_number patient_code pid subject case mrn "
    "患者编号 患者id 病人编号 病人id 病例编号 住院号 病案号 患者"
)
# These may as well number samples or rows, so they do not vouch for one id per person.
ANY_ID = _names("id sample sample_id 病理号 编号")
SLIDE = _names(
    "slide slide_id slide_name slide_file slide_path slides wsi wsi_name filename 切片 切片编号 切片号 文件名"
)
ID_NAMES = frozenset(PATIENT + ANY_ID + SLIDE)
SITE = _names("site hospital centre center institution 医院 中心")
LABEL = _names("label subtype 亚型 分型 病理类型")
CANCER_TYPE = _names("type cancer_type tumor_type tumour_type study_id", gdc="project.project_id")
IS_PRIMARY_DISEASE = _names("", gdc="diagnoses.diagnosis_is_primary_disease")

DAYS_TO_DEATH = _names("death_days_to", gdc="demographic.days_to_death")
DAYS_TO_FOLLOW_UP = _names("last_contact_days_to", gdc="diagnoses.days_to_last_follow_up follow_ups.days_to_follow_up")
START_DATE = _names(
    "surgery_date date_of_surgery operation_date date_of_operation resection_date date_of_resection "
    "diagnosis_date date_of_diagnosis start_date 手术日期 手术时间 确诊日期 诊断日期"
)
DEATH_DATE = _names("death_date date_of_death 死亡日期 死亡时间")
FOLLOW_UP_DATE = _names(
    "last_follow_up_date date_of_last_follow_up last_follow_up follow_up_date last_contact_date date_of_last_contact "
    "last_contact end_date 末次随访日期 末次随访时间 最后随访日期 最后随访时间 随访日期 末次随访"
)


def listed(values: Iterable[object], limit: int = 6) -> str:
    """The first few distinct values, quoted, for a message."""
    distinct = list(dict.fromkeys(str(value) for value in values))
    shown = ", ".join(repr(value if len(value) <= 80 else value[:77] + "...") for value in distinct[:limit])
    return f"{shown} and {len(distinct) - limit} more" if len(distinct) > limit else shown or "none"


def known_columns(table: pd.DataFrame, keys: Iterable[str]) -> list[str]:
    """The table's columns that bear one of these names, the preferred name first."""
    order = list(keys)
    found = [column for column in table.columns if name_key(column) in order]
    return sorted(found, key=lambda column: order.index(name_key(column)))


def known_column(table: pd.DataFrame, keys: Iterable[str]) -> str | None:
    return next(iter(known_columns(table, keys)), None)


def named_column(table: pd.DataFrame, name: str, flag: str) -> str:
    """The column that the user named with `flag`, in any letter case."""
    if name in table.columns:
        return name
    if column := known_column(table, [name_key(name)]):
        return column
    similar = [column for column in table.columns if name_key(name) in name_key(column)]
    raise InputError(
        f"{flag} names the column {name!r}, which the table does not have. "
        f"Give one of its columns: {listed([*similar, *table.columns], 30)}."
    )
