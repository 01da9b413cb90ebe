"""What a column's name says about survival: its endpoint, its unit, and whether 1 means that the event happened."""

import re

from hepascope.cohort.columns import name_key

OVERALL = "OS"
UNSTATED = ""

_ENDPOINTS = {
    UNSTATED: "|followup|fu|随访|event",
    OVERALL: "os|overallsurvival|surv|survival|vital|总生存期?|生存期?",
    "DSS": "dss|diseasespecificsurvival",
    "PFI": "pfi",
    "DFI": "dfi",
    "PFS": "pfs|progress(ion)?free(survival)?|progression|无进展生存期?",
    "DFS": "dfs|diseasefree(survival)?|无病生存期?",
    "RFS": "rfs|(recurrence|relapse)(free)?(survival)?|无复发生存期?|复发",
}
# Names under which tables keep one kind of endpoint, the nearest first.
ALIKE = {"RFS": ("RFS", "DFS", "DFI"), "DFS": ("DFS", "DFI", "RFS"), "PFS": ("PFS", "PFI")}
_UNITS = {"days": "days?|天数?|日", "months": "months?|mos?|个?月数?", "years": "years?|yrs?|年"}
_DATE_PARTS = ("day", "month", "year", "years", "d", "m", "y", "年", "月", "日")  # or an age, but seldom a time
_DEATH = "(is)?(dead|death|died|deceased)|(是否)?死亡"
_VITAL_STATUS = "(demographic)?vitalstatus(demographic)?|patientsvitalstatus|fustat|(is)?alive|(是否)?存活"
_LEGEND = re.compile(r"\s*[(（\[][^=:：＝]*[=:：＝].*")

# Event columns in order of preference, and whether the name fixes that 1 and "yes" mean the event.
_EVENT_NAMES = (
    ("({})event(observed|occurred)?", True),
    ("({})(status|状态|结局)", False),
    ("(是否)?({})", True),
    ("({})(censor(ed|ing|ship)?|outcome)", False),
)


def time_unit(name: str) -> str | None:
    """The unit that a name begins or ends with, as in `days_to_event` or `OS (months)`."""
    key = name_key(name)
    if abbreviated := re.search(r"[(\[_ ]([dmy])[)\]]?$", name.lower()):
        return {"d": "days", "m": "months", "y": "years"}[abbreviated[1]]
    return next((unit for unit, form in _UNITS.items() if re.search(f"^{unit}|({form})$", key)), None)


def time_endpoint(name: str) -> str | None:
    """The endpoint of a column whose name marks it as a survival time; None for any other column."""
    key = name_key(name)
    if key in _DATE_PARTS:
        return None
    key = key.replace("timetodeath", "ostime")
    unit = f"(in)?({'|'.join(_UNITS.values())})"
    for endpoint, form in _ENDPOINTS.items():
        timed = f"({form})(time|duration|时间|(?<=期))({unit}|[dmy])?|({form})({unit}|[dmy])|timeto({form})({unit})?"
        if re.fullmatch(f"{timed}|(days|months)(to|of)?({form})", key) and key != "daystofollowup":
            return endpoint
    return None


def event_endpoint(name: str) -> tuple[str, int, bool] | None:
    """For a column named like an event: its endpoint, its rank among such names, and whether 1 means the event."""
    if (bare := _LEGEND.sub("", name)) != name:  # "Event (0=died)": the legend may say either
        named = event_endpoint(bare)
        return named and (named[0], named[1], False)
    key = name_key(name)
    if re.fullmatch(f"({_DEATH})(event)?", key):
        return OVERALL, 2, True
    if re.fullmatch(f"{_VITAL_STATUS}|({_DEATH})status", key):
        return OVERALL, 3, False
    for rank, (template, fixed) in enumerate(_EVENT_NAMES):
        for endpoint, form in _ENDPOINTS.items():
            if re.fullmatch(template.format(form), key):
                # "survival: 1" and "disease free: yes" say the opposite of "OS: 1" and "recurrence: yes".
                inverse = not key.endswith("event") and re.search("surv|vital|free|生存|随访|^f", key)
                return endpoint, rank, fixed and not inverse
    return None
