"""Splits that users bring, in any common layout, audited for leaks."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from hepascope.cohort import columns
from hepascope.cohort.columns import known_column, known_columns, listed, name_key
from hepascope.cohort.ids import find_ids, patient_of, slide_name
from hepascope.cohort.splits import ALWAYS_TRAINED, PROTOCOLS, strata
from hepascope.cohort.table import read_table
from hepascope.cohort.values import present, present_ids, value_key
from hepascope.errors import InputError

_COLUMNS = ["patient", "protocol", "repeat", "fold"]
_ROLES = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)


def read_splits(
    path: Path | str, patients: pd.DataFrame, encoding: str = "utf-8-sig", slides: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The splits of a file, or of a folder of `splits_K.csv` files, in the shape that `make_splits` gives.

    `slides` (`slide`, `patient`) is needed only for a file of slide ids.
    """
    path = Path(path)
    entries = _folder_entries(path, encoding) if path.is_dir() else _entries(path, encoding)
    owners = _owners(set(entries["id"]), patients.index, slides)
    in_file = listed(entries["id"], 3)
    entries = entries.assign(patient=entries["id"].map(owners)).dropna(subset="patient")
    if entries.empty:
        raise InputError(f"No id in {path} is in the cohort: it has {in_file}, the cohort {listed(patients.index, 3)}.")
    parts = []
    for protocol, of_protocol in entries.groupby("protocol"):
        for repeat, name in enumerate(_in_order(of_protocol["repeat"])):
            folds = _audited_folds(of_protocol[of_protocol["repeat"] == name], patients, path)
            parts.append(pd.DataFrame({"protocol": protocol, "repeat": repeat, "fold": folds}).reset_index())
    return pd.concat(parts, ignore_index=True)[_COLUMNS]


def _entries(path: Path, encoding: str) -> pd.DataFrame:
    """Any layout as rows of `id`, `protocol`, `repeat`, `fold`, and whether the id is `tested` in that fold."""
    table = read_table(path, encoding, expected="train")
    by_role = {_ROLES[name_key(column)]: column for column in table.columns if name_key(column) in _ROLES}
    identity = known_column(table, columns.PATIENT + columns.SLIDE + columns.ANY_ID)
    fold = known_column(table, ("fold", "testfold", "split", "set"))
    role_columns = [column for column in table.columns if re.fullmatch(r"(fold|split)\d+", name_key(column))]
    if "train" in by_role and len(by_role) > 1:
        if all(value_key(cell) in ("true", "false") for cell in table[by_role["train"]]):
            ids = table[identity or table.columns[0]]
            members = {role: ids[table[column].map(value_key) == "true"] for role, column in by_role.items()}
        else:
            members = {role: present(table[column]) for role, column in by_role.items()}
        return _held_out("0", pd.concat(pd.DataFrame({"id": ids, "role": role}) for role, ids in members.items()), path)
    if not identity or not (fold or role_columns):
        raise InputError(
            f"{path} is not a table of splits: its columns are {listed(table.columns, 12)}. Give 'patient' and 'fold'; "
            "or 'patient' with 'fold_0', 'fold_1'... holding train, val or test; or 'train' and 'test' lists of ids."
        )
    if fold:
        table = table.loc[present_ids(table[identity]).index.intersection(present(table[fold]).index)]
        if table.empty:
            raise InputError(f"{path} has no rows with both {identity!r} and {fold!r} filled in.")
        if not all(value_key(cell) in _ROLES for cell in table[fold]):
            return _numbered(table, identity, fold, path)
        if len(known_columns(table, ("fold", "repeat", "split", "set"))) > 1:
            raise InputError(
                f"{path} gives roles in {fold!r} beside a number. Give only the fold that tests each patient."
            )
    return pd.concat(
        _held_out(column, pd.DataFrame({"id": table[identity], "role": _roles(table[column], path)}).dropna(), path)
        for column in ([fold] if fold else role_columns)
    )


def _numbered(table: pd.DataFrame, identity: str, fold: str, path: Path) -> pd.DataFrame:
    entries = pd.DataFrame({"id": table[identity], "fold": table[fold].map(value_key)})
    for name, default in (("protocol", "patients"), ("repeat", "0")):
        column = known_column(table, [name])
        entries[name] = table[column].map(value_key) if column else default
    for what in ("fold", "repeat"):
        if unknown := [name for name in entries[what] if not re.fullmatch(rf"({what}[ _]?)?\d+|-1", name)]:
            raise InputError(f"In {path}, each {what} should be a whole number, unlike {listed(unknown)}.")
    if unknown := sorted(set(entries["protocol"]) - set(PROTOCOLS)):
        raise InputError(f"In {path}, 'protocol' must be 'patients' or 'sites', not {listed(unknown)}.")
    return entries.assign(tested=entries["fold"] != str(ALWAYS_TRAINED))


def _roles(cells: pd.Series, path: Path) -> pd.Series:
    cells = present(cells)
    if unknown := [cell for cell in cells if value_key(cell) not in _ROLES]:
        raise InputError(f"In {path}, column {cells.name!r} should hold train, val or test, not {listed(unknown)}.")
    return cells.map(lambda cell: _ROLES[value_key(cell)])


def _held_out(fold: str, members: pd.DataFrame, path: Path) -> pd.DataFrame:
    """One fold's test set is held out, or else its validation set. Our own validation is drawn from the rest."""
    role = "test" if (members["role"] == "test").any() else "val"
    tested = members["role"] == role
    if not tested.any():
        raise InputError(f"In {path}, fold {fold!r} holds nobody out. Mark some patients as test or val.")
    members = members[tested | (members["role"] == "train") | ~members["id"].isin(members.loc[tested.to_numpy(), "id"])]
    return members.assign(protocol="patients", repeat="0", fold=fold, tested=members["role"] == role)


def _folder_entries(folder: Path, encoding: str) -> pd.DataFrame:
    files = [file for file in folder.iterdir() if re.fullmatch(r"splits?_\d+\.csv", file.name.lower())]
    if not files:
        raise InputError(f"{folder} holds no files called splits_0.csv, splits_1.csv... Give --splits a file.")
    return pd.concat(_entries(file, encoding).assign(fold=file.stem) for file in files)


def _owners(ids: set[str], patients: pd.Index, slides: pd.DataFrame | None) -> dict[str, str]:
    """The cohort's patient for each id of a patient or a slide."""
    found = find_ids({patient_of(text) for text in ids}, patients, prefixes=False)
    owners = {text: found[patient_of(text)] for text in ids if patient_of(text) in found}
    stems = {text: slide_name(text) for text in ids - set(owners)}
    of_slide = {} if slides is None else dict(zip(slides["slide"], slides["patient"], strict=True))
    found = {stem: of_slide[name] for stem, name in find_ids(stems.values(), of_slide, prefixes=False).items()}
    return owners | {text: found[stem] for text, stem in stems.items() if found.get(stem) in patients}


def _audited_folds(entries: pd.DataFrame, patients: pd.DataFrame, path: Path) -> pd.Series:
    """One repeat's fold for each patient, numbered from 0."""
    tested, trained = entries[entries["tested"]], entries[~entries["tested"]]
    counts = tested.groupby("patient")["fold"].nunique()
    both = tested.merge(trained, on=["patient", "fold"])["patient"]
    never = trained.loc[trained["fold"] == str(ALWAYS_TRAINED), "patient"]
    if leaked := sorted({*both, *(set(never) & set(counts.index))}):
        raise InputError(
            f"In {path}, {listed(leaked, 10)} are both trained on and tested in one fold, which flatters the result. "
            "Keep all of a patient's slides on one side, or leave out --splits."
        )
    if len(twice := counts.index[counts > 1]):
        raise InputError(
            f"In {path}, {listed(twice, 10)} are tested in two folds of one repeat. Give each patient one fold, and "
            "number independent splits in a 'repeat' column."
        )
    if len(absent := patients.index.difference(entries["patient"])):
        raise InputError(
            f"{path} does not place {len(absent)} of the cohort's patients: {listed(absent, 50)}. "
            "Add them to it, or list them in a file for --exclude."
        )
    numbers = {name: number for number, name in enumerate(_in_order(tested["fold"]))}
    if not numbers:
        raise InputError(f"{path} tests none of the cohort's patients. Give some of them a fold of 0 or more.")
    folds = tested.groupby("patient")["fold"].first().map(numbers)
    folds = folds.reindex(patients.index.sort_values().rename("patient"), fill_value=ALWAYS_TRAINED).astype(np.int64)
    needed = {True} if "event" in patients else set(strata(patients))
    for name, number in numbers.items():
        if lacking := needed - set(strata(patients.loc[folds.index[folds != number]])):
            what = "the event" if "event" in patients else f"the label {listed(sorted(lacking))}"
            raise InputError(f"In {path}, fold {name!r} leaves no patient with {what} to train on. Change the split.")
    return folds


def _in_order(names: pd.Series) -> list[str]:
    """Distinct names, with 2 before 10."""
    return sorted(set(names), key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(12), name))
