"""Each patient's time and event, from whichever columns a table keeps them in."""

import re
from dataclasses import dataclass, field

import pandas as pd

from hepascope.cohort import columns
from hepascope.cohort.clinical import per_patient, split_condition
from hepascope.cohort.columns import known_column, known_columns, listed, name_key, named_column
from hepascope.cohort.endpoints import ALIKE, OVERALL, UNSTATED, event_endpoint, time_endpoint, time_unit
from hepascope.cohort.ids import parse_barcode
from hepascope.cohort.values import parse_dates, parse_numbers, present, value_key
from hepascope.errors import InputError, NoOutcomeError
from hepascope.settings import CohortSettings

MONTHS_PER = {"days": 12 / 365.25, "months": 1.0, "years": 12.0}
MAX_MONTHS = 1200

_FEW = 3
_DIED = frozenset({"dead", "died", "death", "deceased", "expired", "event", "死亡", "已死亡", "已故", "去世"})
_CENSORED = frozenset(
    {"alive", "living", "censored", "lost", "lost to follow-up", "存活", "生存", "健在", "失访", "删失"}
)
_YES = frozenset({"1", "yes", "y", "true", "是", "有"})
_NO = frozenset({"0", "no", "n", "false", "否", "无"})
_UNKNOWN = frozenset({"unknown", "?", "未知", "不详"})
_CDR_TIMES = frozenset({"ostime", "dsstime", "dfitime", "pfitime"})


@dataclass
class Outcomes:
    """Outcomes of the patients who have one, and why the others have none."""

    patients: pd.DataFrame
    reasons: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_survival(rows: pd.DataFrame, wanted: pd.Index, settings: CohortSettings) -> Outcomes:
    """`time_months` and `event` of the `wanted` patients. `rows` is indexed by patient; all of it shows the coding."""
    reader = _Reader(rows, wanted, settings)
    months, events = (values.reindex(wanted) for values in reader.read())
    if (months > MAX_MONTHS).any():
        raise InputError(
            f"{reader.notes[-1]} That gives {listed(wanted[months > MAX_MONTHS], 3)} over 100 years of follow-up. "
            "Correct the table, or give the right --time-unit (days, months or years)."
        )
    _check_both_groups_are_kept(months, events, " ".join(reader.notes))
    if (months < 0).any():
        reader.warnings.append(f"The follow-up of {listed(wanted[months < 0])} ends before it starts. Check the table.")
    if (months > 0).any() and months.max() < 6:
        reader.warnings.append("Nobody was followed for 6 months. Check the time column and --time-unit.")
    reasons = {
        **dict.fromkeys(wanted[months <= 0], "the follow-up time is not positive"),
        **dict.fromkeys(wanted[months.isna()], "no outcome: the table gives no follow-up time"),
        **dict.fromkeys(wanted[events.isna()], "no outcome: the table does not say whether the event happened"),
    }
    patients = pd.DataFrame({"time_months": months, "event": events}).drop(list(reasons))
    return Outcomes(patients.astype({"time_months": float, "event": bool}), reasons, reader.notes, reader.warnings)


def _check_both_groups_are_kept(months: pd.Series, events: pd.Series, reading: str) -> None:
    """A column filled in only for those who died (or lived) would leave a cohort of one kind, and a biased result."""
    timed = months > 0
    if (timed & events.isna()).sum() >= _FEW and events.nunique() == 1:
        raise InputError(
            f"{reading} The event is empty for {listed(months.index[timed & events.isna()], 3)} and alike for all "
            "others. If an empty cell means that nothing happened, write that in; or list them in --exclude."
        )
    for group, name in ((events == 0, "censored patients"), (events == 1, "patients with the event")):
        lost = group & ~timed
        if lost.sum() >= _FEW and lost.sum() > 0.8 * group.sum() and timed.any():
            raise InputError(
                f"{reading} {lost.sum()} of the {group.sum()} {name} have no time. It must run to the event or else "
                "to the last follow-up: check --time, or give --start-date COLUMN and --end-date DEATH,FOLLOW_UP."
            )


class _Reader:
    """Chooses the columns, and writes down each choice as it is made."""

    def __init__(self, rows: pd.DataFrame, wanted: pd.Index, settings: CohortSettings) -> None:
        self.rows, self.wanted, self.settings = rows, wanted, settings
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def read(self) -> tuple[pd.Series, pd.Series]:
        """Months, and events as 0 or 1, by patient."""
        rows, settings = self.rows, self.settings
        time = named_column(rows, settings.time, "--time") if settings.time else None
        if time and (settings.start_date or settings.end_date):
            raise InputError("Give either --time, or --start-date and --end-date, not both.")
        event, values = split_condition(rows, settings.event, "--event") if settings.event else (None, [])
        if event and settings.endpoint:
            raise InputError("Give either --endpoint or --event, not both.")
        try:
            event = event or self._event_column(time, self._endpoint())
        except NoOutcomeError:
            if not (death := self._only_record_of_deaths()):
                raise
            return self._from_dates(death, self._deaths_by_date(death))
        events = self._events(event, values)
        if settings.start_date or settings.end_date:
            return self._from_dates(event, events)
        if time := time or self._time_column(event):
            by_patient = self._one(events, "outcome", event)
            return self._from_time(time), by_patient
        if _endpoint_of_event(event) in (OVERALL, UNSTATED):
            if known_column(rows, columns.DAYS_TO_DEATH) and known_column(rows, columns.DAYS_TO_FOLLOW_UP):
                return self._from_days_to(event, events)
            if known_column(rows, columns.START_DATE):
                return self._from_dates(event, events)
        raise InputError(
            f"No column is known to hold the follow-up time that goes with {event!r}. Give --time COLUMN, or "
            f"--start-date COLUMN and --end-date COLUMN. The columns are {listed(rows.columns, 30)}."
        )

    def _endpoint(self) -> str:
        """The one asked for, under the name that this table has for it."""
        asked = self.settings.endpoint or OVERALL
        held = {named[0] for column in self.rows.columns if (named := event_endpoint(column))}
        return next((name for name in ALIKE.get(asked, ()) if name in held), asked)

    def _event_column(self, time: str | None, asked: str) -> str:
        stated = time and (time_endpoint(time) or _endpoint_of_event(time))
        if stated and self.settings.endpoint and stated not in ALIKE.get(asked, (asked,)):
            raise InputError(f"--time {time!r} is a time of {stated}, but --endpoint asks for {asked}. Give only one.")
        endpoint = (stated or UNSTATED) if time and not self.settings.endpoint else asked
        if time and endpoint == UNSTATED and time_endpoint(time) is None:
            endpoints = {UNSTATED}  # an unknown time must not be paired with overall survival's event
        else:
            endpoints = {OVERALL, UNSTATED} if endpoint in (OVERALL, UNSTATED) else {endpoint}
        # With OS_months, "OS" goes before an "event" that could be any event; with time_months it is the other way.
        timed = {time_endpoint(column) for column in ([time] if time else self.rows.columns)}
        preferred = UNSTATED if UNSTATED in timed else OVERALL
        times = [time] if time else [column for column in self.rows.columns if time_endpoint(column) in endpoints]
        ranks = {}
        for column in self.rows.columns:
            named = event_endpoint(column)
            if named and named[0] in endpoints and column != time and 0 < present(self.rows[column]).nunique() <= 12:
                stated, rank, fixed = named
                apart = not self._in_one_file(column, times)
                ranks[column] = (stated == UNSTATED and not fixed, apart, stated != preferred, rank)
        best = [column for column, rank in ranks.items() if rank == min(ranks.values())]
        if len(best) == 1:
            return best[0]
        problem = f"{listed(best)} could each be" if best else "No column is known to be"
        wanted = f" that goes with {time!r}" if time else f" of {asked}" if self.settings.endpoint else ""
        others = sorted(filter(None, timed - endpoints))
        instead = f", or --endpoint {' or '.join(others)}" if others and not time else ""
        raise (InputError if best or wanted or timed - {None} else NoOutcomeError)(
            f"{problem} the event{wanted}. Give --event COLUMN=VALUE, with the "
            f"value that means the event happened{instead}. The columns are {listed(self.rows.columns, 30)}."
        )

    def _time_column(self, event: str) -> str | None:
        endpoint = _endpoint_of_event(event)
        order = {None: [UNSTATED], OVERALL: [OVERALL, UNSTATED], UNSTATED: [UNSTATED, OVERALL]}
        endpoints = {column: time_endpoint(column) for column in self.rows.columns}
        dates = known_columns(self.rows, columns.START_DATE + columns.DEATH_DATE + columns.FOLLOW_UP_DATE)
        found = [
            column
            for column, named in endpoints.items()
            if named in order.get(endpoint, [endpoint]) and column not in dates and len(present(self.rows[column]))
        ]
        if self.settings.event:
            found = [column for column in found if self._in_one_file(event, [column])] or found
        # "time_months" is this product's own name, and "OS_months" says more than "follow_up_months".
        own = [column for column in found if name_key(column) in ("timedays", "timemonths")]
        stated = [column for column in found if endpoints[column] == endpoint != UNSTATED]
        found = stated or own or found
        if len({re.sub("days|months|years", "", name_key(column)) for column in found}) > 1:
            raise InputError(f"{listed(found)} could each be the follow-up time. Choose one with --time COLUMN.")
        return min(found, key=lambda column: MONTHS_PER[time_unit(column) or "years"], default=None)

    def _in_one_file(self, column: str, others: list[str]) -> bool:
        """Two files may each have an outcome, from different dates: one's time must not get the other's event."""
        return bool(self.rows.loc[self.rows[column].notna().to_numpy(), others].notna().any(axis=None))

    def _events(self, column: str, values: list[str]) -> pd.Series:
        """0 or 1 for each row that says."""
        cells = present(self.rows[column])
        keys = {text: value_key(text) for text in sorted(cells.unique())}
        if values:
            chosen = {value_key(value) for value in values}
            for synonyms in (_DIED, _YES, _NO):
                chosen |= synonyms if chosen & synonyms else set()
            meanings: dict[str, bool | None] = {text: key in chosen for text, key in keys.items()}
            if chosen & _CENSORED:
                raise InputError(f"--event {self.settings.event} names the censored patients. Name the other value.")
        else:
            named = event_endpoint(column)
            meanings = {text: _meaning(key, bool(named and named[2])) for text, key in keys.items()}
        if None in meanings.values():
            counts = ", ".join(f"{text!r} ({count} rows)" for text, count in cells.value_counts().head(8).items())
            raise InputError(
                f"Column {column!r} holds {counts}, and tables differ in which of these means that the event (such "
                f"as death) happened. Say which: --event '{column}=VALUE'."
            )
        censored = [text for text, happened in meanings.items() if not happened]
        self.notes.append(
            f"Event: {column!r} is {listed(text for text in meanings if meanings[text])}; censored: {listed(censored)}."
        )
        kinds = {keys[text] for text in censored}
        if values and len(kinds) > 1 and kinds - _CENSORED - _NO:
            self.warnings.append(f"In {column!r}, all of {listed(censored)} count as censored.")
        return cells.map(meanings).astype(float)

    def _only_record_of_deaths(self) -> str | None:
        """The column of dates of death, unless another says "dead", perhaps of patients whose date is not known."""
        has_start = self.settings.start_date or known_column(self.rows, columns.START_DATE)
        death = known_column(self.rows, columns.DEATH_DATE) if has_start else None
        return death if death and not _DIED & set(map(value_key, set(self.rows.fillna("").to_numpy().flat))) else None

    def _deaths_by_date(self, column: str) -> pd.Series:
        """Without an event column, a date of death is the event. "Unknown" there may be a death or none."""
        cells = self.rows[column].dropna()
        cells = cells[~cells.map(value_key).isin(_UNKNOWN)]
        self.notes.append(f"Event: {column!r} holds a date; censored: it is empty.")
        return cells.isin(present(cells)).astype(float)

    def _from_time(self, column: str) -> pd.Series:
        unit = self.settings.time_unit or time_unit(column)
        times = self._numbers(column, thousands=unit in (None, "days"))
        if not unit and name_key(column) in _CDR_TIMES and parse_barcode(self.wanted[0]) and (times % 1 == 0).all():
            unit = "days" if times.max() > 400 else None  # as TCGA publishes it; people also convert it in place
        if not unit:
            raise InputError(
                f"Column {column!r} runs from {times.min():g} to {times.max():g}, but its name gives no unit. "
                "Give --time-unit days, months or years."
            )
        if time_unit(column) not in (None, unit):
            self.warnings.append(f"{column!r} is read in {unit}, as --time-unit says, although its name disagrees.")
        self.notes.append(f"Time: {column!r}, in {unit}.")
        return self._one(times, "follow-up time", column) * MONTHS_PER[unit]

    def _from_days_to(self, event: str, events: pd.Series) -> tuple[pd.Series, pd.Series]:
        """TCGA's way: days to death, else to the last follow-up, of which a patient may have many."""
        deaths, contacts = (
            known_columns(self.rows, keys) for keys in (columns.DAYS_TO_DEATH, columns.DAYS_TO_FOLLOW_UP)
        )
        death_days, contact_days = (
            pd.concat([self._numbers(column, thousands=True) for column in group]) for group in (deaths, contacts)
        )
        died = events.groupby(level=0).max().reindex(self.wanted)
        last_contact = contact_days.groupby(level=0).max().reindex(self.wanted)
        # Some tables write 0 for "does not apply".
        death = self._one(death_days[death_days != 0].rename(deaths[0]), "day of death").reindex(self.wanted)
        self._check_against_deaths(event, died, death, deaths[0])
        # Alive at one visit and dead at a later one is a history; without such a day of death it is a contradiction.
        self._one(events[~events.index.isin(self.wanted[death >= last_contact])], "outcome", event)
        death = death.mask(death.isna() & self.wanted.isin(death_days.index), 0)
        self.notes.append(f"Time: {deaths[0]!r} for those who died, else {contacts[0]!r}, in days.")
        return death.where(died == 1).fillna(last_contact) * MONTHS_PER["days"], died

    def _from_dates(self, event: str, events: pd.Series) -> tuple[pd.Series, pd.Series]:
        start = self._date_column(self.settings.start_date, columns.START_DATE, "--start-date")
        if self.settings.end_date:
            ends = [named_column(self.rows, name.strip(), "--end-date") for name in self.settings.end_date.split(",")]
        else:
            ends = known_columns(self.rows, columns.DEATH_DATE)[:1]
            overall = event in ends or _endpoint_of_event(event) in (OVERALL, UNSTATED)
            ends.append(self._date_column(None, columns.FOLLOW_UP_DATE if overall else (), "--end-date"))
        if len(ends) > 2:
            raise InputError("--end-date takes one column, or two: the date of the event, then of the last follow-up.")
        names = [start, *ends]
        parsed = parse_dates([self.rows[name] for name in names], self.settings.date_order)
        days = {
            name: self._one(each, "date", name).reindex(self.wanted) for name, each in zip(names, parsed, strict=True)
        }
        happened = self._one(events, "outcome", event).reindex(self.wanted)
        end = days[ends[-1]]
        if len(ends) == 2:
            self._check_against_deaths(event, happened, days[ends[0]], ends[0])
            end = days[ends[0]].where(happened == 1).fillna(end)
        self.notes.append(f"Time: from {start!r} to {', else '.join(map(repr, ends))}.")
        return (end - days[start]) * MONTHS_PER["days"], happened

    def _date_column(self, given: str | None, keys: tuple[str, ...], flag: str) -> str:
        if given:
            return named_column(self.rows, given, flag)
        found = known_columns(self.rows, keys)
        if len(found) == 1:
            return found[0]
        role = f"date on which follow-up {'starts' if flag == '--start-date' else 'ends'}"
        problem = f"{listed(found)} could each be" if found else "No column is known to be"
        raise InputError(f"{problem} the {role}. Give {flag} COLUMN. The columns are {listed(self.rows.columns, 30)}.")

    def _check_against_deaths(self, event: str, happened: pd.Series, death: pd.Series, column: str) -> None:
        """A recorded death exposes a swapped coding."""
        odd = self.wanted[(happened == 0) & death.notna()]
        message = f"{listed(odd)} count as censored by {event!r}, yet have a value in {column!r}."
        if len(odd) > death.notna().sum() / 2:
            raise InputError(f"{message} The coding looks reversed: check --event '{event}=VALUE'.")
        if len(odd):
            self.warnings.append(message)

    def _numbers(self, column: str, *, thousands: bool) -> pd.Series:
        return parse_numbers(self.rows[column], thousands=thousands, decimal=self.settings.decimal)

    def _one(self, values: pd.Series, what: str, column: str | None = None) -> pd.Series:
        return per_patient(values[values.index.isin(self.wanted)], what, self.rows[column] if column else None)


def _endpoint_of_event(column: str) -> str | None:
    named = event_endpoint(column)
    return named[0] if named else None


def _meaning(key: str, name_fixes_coding: bool) -> bool | None:
    """Whether a value says that the event happened; None if it does not say."""
    if key in _DIED or key in _CENSORED:
        return key in _DIED
    if coded := re.fullmatch(r"([01]) ?: ?(\D+)", key):  # cBioPortal: 1:DECEASED, 0:DiseaseFree
        said = _meaning(coded[2], False)
        return coded[1] == "1" if said is None else said
    if name_fixes_coding and (key in _YES or key in _NO):
        return key in _YES
    return None
