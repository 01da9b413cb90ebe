"""The same three patients in many forms: each gives the clean result, or a message with the flag that does."""

import re
from datetime import date, datetime

import pytest

from hepascope.errors import InputError

SLIDES = ["001", "002", "003"]
DAYS = [380, 1300, 122]
EVENTS = [True, False, True]
CLEAN = "patient,time_days,event\n001,380,1\n002,1300,0\n003,122,1\n"
MONTHS = [f"{days / 30.4375:.3f}" for days in DAYS]


def table(header, *columns, separator=","):
    return "\n".join([header, *(separator.join(map(str, row)) for row in zip(SLIDES, *columns, strict=True))]) + "\n"


def events(name, died, censored):
    return table(f"patient,time_days,{name}", DAYS, [died, censored, died])


def dated(form):
    starts = [date(2019, 3, 5), date(2018, 11, 25), date(2020, 1, 15)]
    ends = [date.fromordinal(start.toordinal() + days) for start, days in zip(starts, DAYS, strict=True)]
    return [form(day) for day in starts], [form(day) for day in ends], [1, 0, 1]


DATES = "patient,surgery_date,last_follow_up_date,event"
CLEAR = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "stray spaces": CLEAN.replace(",", " , "),
    "title": "Liver cohort, 2019\n\n" + CLEAN,
    "title from a spreadsheet": "Liver cohort,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-02\nRows,3\n" + CLEAN,
    "comment": "# made by a, b and c, in 2020\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "group names above the header": "Patient,Outcome,\n" + CLEAN,
    "units row": CLEAN.replace("event\n", "event\n,days,\n"),
    "total row": CLEAN + "Total,1802,2\n",
    "footnote": CLEAN + "* lost in 2021\n",
    "pasted with its code fence": f"```csv\n{CLEAN}```\n",
    "unnamed row numbers": ",patient,time_days,event,group\n0,001,380,1,case\n1,002,1300,0,case\n2,003,122,1,x\n",
    "ids as formulas": re.sub(r"(00\d),", r'="\1",', CLEAN),
    "ids after an apostrophe": CLEAN.replace("\n00", "\n'00"),
    "accented headers and values": table(
        "Patient;Prénom;Time (days);Event", ["Zoë", "Åsa", "José"], DAYS, [1, 0, 1], separator=";"
    ),
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "two exports in one file": CLEAN + CLEAN,
    "header in words": CLEAN.replace("patient,time_days,event", "Patient ID,Time (Days), EVENT "),
    "semicolons and decimal commas": table(
        "patient;time_months;event", [m.replace(".", ",") for m in MONTHS], [1, 0, 1], separator=";"
    ),
    "unit as a letter": table("patient,M,OS (m),death", [0, 0, 1], MONTHS, [1, 0, 1]),
    "years": table("patient,OS_years,OS", [days / 365.25 for days in DAYS], [1, 0, 1]),
    "thousands": CLEAN.replace("1300", '"1,300.0"'),
    "thousands, shown by another cell": CLEAN.replace("1300", "1.300").replace("380", '"380,0"'),
    "thousands with a space": CLEAN.replace("1300", "1\u00a0300"),
    "full-width digits": CLEAN.replace("380", "３８０"),
    "exponents": CLEAN.replace("1300", "1.3E+03"),
    "ids that lost their zeros": CLEAN.replace("\n00", "\n"),
    "dead or alive": events("status", "Dead", "alive "),
    "yes or no": events("death", "Yes", "NO"),
    "true or false": events("event", "TRUE", "False"),
    "floats": events("event", "1.0", "0.0"),
    "Chinese": table("患者编号,生存时间（月）,生存状态", MONTHS, ["死亡", "存活", "死亡"]),
    "Chinese yes or no": table("住院号,随访天数,是否死亡", DAYS, ["是", "否", "是"]),
    "Patho-Bench": table("case_id,OS,OS_event,OS_days", [4, 3, 5], [1, 0, 1], DAYS),
    "an unrelated event beside OS": table("patient,event,OS,OS_days", [0, 0, 1], [1, 0, 1], DAYS),
    "recurrence beside survival": table("patient,RFS_days,RFS,OS_days,OS", [9, 9, 9], [0, 1, 0], DAYS, [1, 0, 1]),
    "cBioPortal web table": table(
        "Patient ID\tStudy ID\tDisease Free (Months)\tDisease Free Status\tOverall Survival (Months)\t"
        "Overall Survival Status",
        ["lihc_tcga"] * 3,
        [1, 2, "NA"],
        ["0:DiseaseFree", "1:Recurred/Progressed", "NA"],
        MONTHS,
        ["1:DECEASED", "0:LIVING", "1:DECEASED"],
        separator="\t",
    ),
    "BCR biotab": table(
        "bcr_patient_barcode\tvital_status\tlast_contact_days_to\tdeath_days_to\n"
        "bcr_patient_barcode\tvital_status\tdays_to_last_followup\tdays_to_death\n"
        "CDE_ID:2003301\tCDE_ID:5\tCDE_ID:3008273\tCDE_ID:3165475",
        ["Dead", "Alive", "Dead"],
        ["[Not Available]", 1300, 100],
        [380, "[Not Applicable]", 122],
        separator="\t",
    ),
    "several visits": "patient,vital_status,days_to_last_followup,days_to_death\n"
    "001,Alive,90,\n001,Dead,,380\n002,Alive,1300,\n002,Alive,400,\n003,Dead,,122\n",
    "ISO dates": table(DATES, *dated(str)),
    "dates with a time": table(DATES, *dated(lambda day: f"{day} 00:00:00")),
    "compact dates": table(DATES, *dated(lambda day: f"{day:%Y%m%d}")),
    "day-first dates": table(DATES, *dated(lambda day: f"{day:%d.%m.%Y}")),
    "month-first dates": table(DATES, *dated(lambda day: f"{day.month}/{day.day}/{day:%y}")),
    "named months": table(DATES, *dated(lambda day: f"{day:%d-%b-%Y}")),
    "serial dates": table(DATES, *dated(lambda day: (day - date(1899, 12, 30)).days)),
    "Chinese dates": table("患者编号,手术日期,末次随访时间,死亡", *dated(lambda d: f"{d.year}年{d.month}月{d.day}日")),
    "date of death": "patient,surgery date,date of death,last follow-up,status\n"
    "001,2019-03-05,2020-03-19,2021-01-01,dead\n002,2018-11-25,,2022-06-17,alive\n003,2020-01-15,2020-05-16,,dead\n",
    "date of death, and no event": "patient,surgery date,date of death,last follow-up\n"
    "001,2019-03-05,2020-03-19,\n002,2018-11-25,-,2022-06-17\n003,2020-01-15,2020-05-16,2020-03-01\n",
    "workbook": [["Cohort"], [], ["patient", "time_days", "event"], *zip([1, 2, 3], DAYS, EVENTS, strict=True)],
    "workbook dates": [DATES.split(","), *zip(SLIDES, *dated(lambda d: datetime(d.year, d.month, d.day)), strict=True)],
}
AMBIGUOUS = {
    "bare status": (
        events("status", 1, 0),
        "'status' holds '1' .2 rows.*--event 'status=VALUE'",
        {"event": "status=1"},
    ),
    "bare vital status": (events("vital_status", 0, 1), "--event 'vital_status=VALUE'", {"event": "Vital Status=0"}),
    "censorship": (events("censorship", 0, 1), "--event 'censorship=VALUE'", {"event": "censorship=0"}),
    "survival as 1": (events("survival", 0, 1), "--event 'survival=VALUE'", {"event": "survival=0"}),
    "R's 1 and 2": (events("event", 2, 1), "--event 'event=VALUE'", {"event": "event=2"}),
    "other words": (events("État", "décédé", "vivant"), "--event COLUMN=VALUE.*'État'", {"event": "état=DÉCÉDÉ"}),
    "plus and minus": (events("death", "+", "-"), "--event 'death=VALUE'", {"event": "death=+"}),
    "a legend in the header": (events("Event (0=died)", 0, 1), "holds '0'.*=VALUE", {"event": "Event (0=died)=0"}),
    "a Chinese legend": (
        table("患者编号,OS（月）,生存状态（0=存活，1=死亡）", MONTHS, [1, 0, 1]),
        "--event '生存状态（0=存活，1=死亡）=VALUE'",
        {"event": "生存状态（0=存活，1=死亡）=1"},
    ),
    "alive, yes or no": (events("alive", "no", "yes"), "--event 'alive=VALUE'", {"event": "alive=no"}),
    "only recurrence": (table("patient,RFS_days,recurrence", DAYS, [1, 0, 1]), "--endpoint RFS", {"endpoint": "RFS"}),
    "dates of death beside an unknown column of deaths": (
        "patient,surgery date,date of death,last follow-up,转归\n"
        "001,2019-03-05,2020-03-19,,死亡\n002,2018-11-25,,2022-06-17,存活\n003,2020-01-15,,2020-05-16,死亡\n",
        "--event COLUMN=VALUE",
        {"event": "转归=死亡", "end_date": "date of death,last follow-up"},
    ),
    "no unit": (CLEAN.replace("time_days", "time"), "122 to 1300.*--time-unit", {"time_unit": "days"}),
    "OS.time outside TCGA": (table("patient,OS.time,OS", DAYS, [1, 0, 1]), "--time-unit", {"time_unit": "days"}),
    "unknown time": (CLEAN.replace("time_days", "Tage"), "--time COLUMN", {"time": "Tage", "time_unit": "days"}),
    "unknown patient": (CLEAN.replace("patient", "Fall"), "--patient COLUMN.*'Fall'", {"patient": "fall"}),
    "thousands comma": (CLEAN.replace("1300", '"1,300"'), "'1,300'.*--decimal", {"decimal": "point"}),
    "thousands point": (CLEAN.replace("1300", "1.300"), "'1.300'.*--decimal", {"decimal": "comma"}),
    "two times": (
        table("patient,OS_days,survival_days,OS", DAYS, [1, 2, 3], [1, 0, 1]),
        "could each be the follow-up time",
        {"time": "OS_days"},
    ),
    "two columns of one name": (
        table("patient,time_days,event,Event", DAYS, [0, 0, 1], [1, 0, 1]),
        r"'Event \(column 4\)'",
        {"event": "Event (column 4)=1", "time": "time_days"},
    ),
    "day or month first": (
        table(DATES, ["01/02/2019", "01/01/2019", "01/03/2019"], ["2020-02-16", "2022-07-24", "2019-07-01"], [1, 0, 1]),
        "'01/02/2019'.*--date-order day-first or --date-order month-first",
        {"date_order": "day-first"},
    ),
    "unknown dates": (
        table("patient,OP,Ende,event", *dated(str)),
        "--start-date COLUMN and --end-date",
        {"start_date": "OP", "end_date": "Ende"},
    ),
    "two outcomes": (
        table("patient,time_days,event,source", DAYS, [1, 0, 1], "aaa") + "001,380,0,b\n",
        "more than one outcome for '001'.*'1', '0'.*--where",
        {"where": ("source=a",)},
    ),
}
WRONG = {
    "words in a number": (CLEAN.replace("380", "about 380"), "'time_days' should hold numbers.*'about 380'"),
    "infinity": (CLEAN.replace("380", "1e999"), "should hold numbers"),
    "days called months": (CLEAN.replace("time_days", "time_months"), "'002' over 100 years.*--time-unit"),
    "unquoted decimal comma": (CLEAN.replace("380", "380,0"), "has 4 cells"),
    "open quote": (CLEAN.replace("380", '"380'), "quotation mark"),
    "two times for a patient": (CLEAN + "001,381,1\n", "more than one follow-up time for '001'"),
    "alive after death": (
        "patient,vital_status,days_to_last_followup,days_to_death\n001,Alive,500,\n001,Dead,,380\n",
        "more than one outcome",
    ),
    "no such date": (table(DATES, *dated(str)).replace("03-05", "02-30"), "should hold dates.*'2019-02-30'"),
    "two date orders": (table(DATES, ["25/1/2019"] * 3, ["1/25/2020"] * 3, [1, 0, 1]), "no single order"),
    "dates half converted by a spreadsheet": (
        table(DATES, ["2019-05-03", "25/11/2018", "15/01/2020"], ["2020-01-02", "17/06/2022", "2021-04-09"], [1, 0, 1]),
        "swapped their day and month",
    ),
    "header only": ("patient,time_days,event\n", "no rows"),
    "empty": ("", "is empty"),
}


def assert_clean(cohort):
    assert list(cohort.patients["time_months"] * 30.4375) == pytest.approx(DAYS, abs=0.02)
    assert list(cohort.patients["event"]) == EVENTS
    assert list(cohort.slides["patient"]) == list(cohort.patients.index)
    assert cohort.warnings == []


@pytest.mark.parametrize("form", CLEAR)
def test_clear_forms(cohort_of, form):
    assert_clean(cohort_of(SLIDES, CLEAR[form]))


@pytest.mark.parametrize("form", AMBIGUOUS)
def test_ambiguous_forms(cohort_of, form):
    content, message, flags = AMBIGUOUS[form]
    with pytest.raises(InputError, match=message):
        cohort_of(SLIDES, content)
    assert_clean(cohort_of(SLIDES, content, **flags))


@pytest.mark.parametrize("form", WRONG)
def test_wrong_forms(cohort_of, form):
    content, message = WRONG[form]
    with pytest.raises(InputError, match=message):
        cohort_of(SLIDES, content)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
def test_other_encodings_are_named_not_guessed(cohort_of, saved, encoding):
    path = saved(CLEAR["Chinese"], encoding=encoding)
    with pytest.raises(InputError, match="--table-encoding gbk"):
        cohort_of(SLIDES, path)
    assert_clean(cohort_of(SLIDES, path, table_encoding=encoding))


@pytest.mark.parametrize("flags", [{"event": "PFI"}, {"time": "PFI_days"}])
def test_an_endpoint_brings_its_own_other_column(cohort_of, flags):
    content = table("patient,OS_days,OS,PFI_days,PFI", [9, 9, 9], [0, 1, 0], DAYS, [1, 0, 1])
    assert_clean(cohort_of(SLIDES, content, **flags))


@pytest.mark.parametrize("flags", [{"event": "recurrence"}, {"event": "other=1"}, {"time": "days_to_other"}])
def test_overall_survival_is_never_paired_with_another_endpoint(cohort_of, flags):
    content = table("patient,OS_days,OS,recurrence,other,days_to_other", DAYS, *[[1, 0, 1]] * 3, DAYS)
    with pytest.raises(InputError, match="that goes with"):
        cohort_of(SLIDES, content, **flags)


def test_a_named_event_covers_its_synonyms_and_other_words_are_pointed_out(cohort_of):
    assert_clean(cohort_of(SLIDES, table("patient,time_days,s", DAYS, ["dead", "alive", "Died"]), event="s=dead"))
    cohort = cohort_of(SLIDES, table("patient,time_days,s", DAYS, ["dead", "alive", "deda"]), event="s=dead")
    assert "'deda'" in cohort.warnings[0]


@pytest.mark.parametrize(("event", "message"), [("status=daed", "never holds 'daed'"), ("status=alive", "censored")])
def test_a_wrong_event_value_stops(cohort_of, event, message):
    with pytest.raises(InputError, match=message):
        cohort_of(SLIDES, CLEAR["dead or alive"], event=event)


def test_patients_without_an_outcome_are_left_out_with_the_reason(cohort_of):
    cohort = cohort_of(list("abcde"), "patient,time_months,event\na,7,1\nb,0,1\nc,n/a,0\nd,5,#N/A\ne,-2,0\n")
    assert list(cohort.patients.index) == ["a"]
    assert list(cohort.patients.dtypes) == [float, bool, object]
    for reason, words in zip(
        cohort.slides["reason"][1:], ["positive", "no follow-up", "event", "positive"], strict=True
    ):
        assert words in reason
    assert "lack an outcome" in cohort.warnings[0]
    assert "'e' ends before it starts" in cohort.warnings[1]


@pytest.mark.parametrize(
    ("died", "lived", "message"),
    [
        ("9,1", ",0", "5 of the 5 censored patients have no time"),
        ("0,1", "9,0", "5 of the 5 patients with the event have no time"),
        ("9,1", "20,", "The event is empty for"),
    ],
)
def test_a_column_filled_in_for_one_group_only_stops(cohort_of, died, lived, message):
    rows = [f"P{i},{died if i % 2 else lived}\n" for i in range(10)]
    with pytest.raises(InputError, match=message):
        cohort_of([f"P{i}" for i in range(10)], "patient,time_months,event\n" + "".join(rows))


def test_notes_say_how_the_table_was_read(cohort_of):
    assert cohort_of(SLIDES, CLEAR["dead or alive"]).notes == [
        "table0.csv: 3 rows; patients from 'patient'.",
        "Event: 'status' is 'Dead'; censored: 'alive'.",
        "Time: 'time_days', in days.",
    ]


def test_an_unknown_date_of_death_is_not_taken_for_being_alive(cohort_of):
    cohort = cohort_of(SLIDES, CLEAR["date of death, and no event"].replace("2020-05-16", "unknown"))
    assert cohort.patients["event"].to_dict() == {"001": True, "002": False}


def test_a_named_patient_column_marks_the_header(cohort_of):
    content = table("Fall,time_days,event,group", DAYS, [1, 0, 1], ["case", "control", "case"])
    assert_clean(cohort_of(SLIDES, content, patient="Fall"))


def test_the_sheet_that_was_read_is_named(cohort_of, saved):
    cohort = cohort_of(SLIDES, saved([["Read me"]], CLEAR["workbook"], [["patient", "age"], [1, 60]]))
    assert "sheet 'Sheet1': 3 rows" in cohort.notes[0]


@pytest.mark.parametrize("ages_first", [True, False])
def test_files_are_joined_though_one_has_lost_its_zeros(cohort_of, ages_first):
    tables = ["patient,age\n1,61\n2,55\n3,70\n", CLEAN]
    cohort = cohort_of(SLIDES, *(tables if ages_first else tables[::-1]), covariates="age")
    assert_clean(cohort)
    assert cohort.covariates["age"].tolist() == [61, 55, 70]


@pytest.mark.parametrize("flags", [{"time": "OS_days"}, {"event": "OS"}])
def test_a_time_and_its_event_come_from_one_file(cohort_of, flags):
    later = table("patient,survival_months,OS_status", [70, 80, 90], ["dead"] * 3)
    assert_clean(cohort_of(SLIDES, later, table("patient,OS_days,OS", DAYS, [1, 0, 1]), **flags))


def test_a_chinese_year_of_two_digits_may_lie_in_the_last_century(cohort_of):
    rows = "patient,手术日期,末次随访日期,event\nA,98年3月5日,02年3月5日,1\nB,01年3月5日,2005年3月5日,0\n"
    assert list(cohort_of(["A", "B"], rows).patients["time_months"]) == pytest.approx([48, 48])
