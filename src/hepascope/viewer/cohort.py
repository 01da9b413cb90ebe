"""The list of slides, each with its patient's outcome, prediction and error, and its own quality."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hepascope.cohort.table import read_rows
from hepascope.report.style import colour
from hepascope.steps.stored import StoredStudy, patient_page

_SHARES = ["ink_share", "blurred_share", "folded_share", "unreadable_share"]
_NUMBERS = ("risk", "time_months", "event", "tissue_mm2", "spread", *_SHARES)


def cohort_list(stored: StoredStudy) -> dict[str, Any]:
    root = stored.study.root
    slides, scores, outcomes = (_table(root / f"{name}.csv") for name in ("slides", "predictions", "outcomes"))
    model = scores["model"].iloc[0] if len(scores) else None  # the primary one comes first
    classes = [column[2:] for column in scores.columns if column.startswith("p_")]
    patients = _per_patient(scores).join(outcomes.set_index("patient"))
    rows = pd.DataFrame({"slide": list(stored.entries)}).merge(slides, "left", on="slide")
    rows = rows.join(patients.assign(error=_errors(patients, classes)), on="patient")
    rows["lost"] = rows.reindex(columns=_SHARES).sum(axis=1, min_count=1).clip(upper=1)
    rows["has_page"] = [patient_page(stored.study, str(patient)).is_file() for patient in rows["patient"]]
    return {
        "name": root.name,
        "model": model,
        "held_out": stored.kind == "study",
        "simulated": any(entry.simulated for entry in stored.entries.values()),
        "simulated_model": "simulated" in scores,
        "classes": [{"name": name, "colour": colour(index)} for index, name in enumerate(classes)],
        "risk_colours": [colour(0), colour(1)],
        "has_report": (root / "report.html").is_file(),
        "rows": [row.dropna().to_dict() for _, row in rows.drop(columns="path", errors="ignore").iterrows()],
    }


def patient_of_slide(stored: StoredStudy) -> dict[str, str]:
    known = _table(stored.study.root / "slides.csv").set_index("slide")["patient"].dropna()
    return {slide: known.get(slide, slide) for slide in stored.entries}


def _table(path: Path) -> pd.DataFrame:
    if not path.is_file():
        return pd.DataFrame(columns=["slide", "patient"] if path.stem == "slides" else ["patient"])
    header, *rows = read_rows(path)  # `read_table` would take "p_MVI+" and "p_MVI-" for one name
    table = pd.DataFrame(rows, columns=header, dtype=object)
    table = table.where(table != "")
    if "event" in table:
        table["event"] = table["event"].isin(["True", "1"])
    return table.astype({name: float for name in table.columns if name in _NUMBERS or name.startswith("p_")})


def _per_patient(scores: pd.DataFrame) -> pd.DataFrame:
    """Of the first model and protocol. As in the report, repeats are averaged and the call is the commonest."""
    for key in scores.columns.intersection(["model", "protocol"]):
        scores = scores[scores[key] == scores[key].iloc[0]]
    groups = scores.groupby("patient")
    patients = groups.mean(numeric_only=True)
    if "predicted" in scores:
        patients["predicted"] = groups["predicted"].agg(lambda calls: max(calls, key=list(calls).count))
    for mark in scores.columns.intersection(["in_training", "far_from_training"]):
        patients[mark] = groups[mark].first() == "True"
    return patients


def _errors(patients: pd.DataFrame, classes: list[str]) -> pd.Series:
    """From 0 to 1: the probability given to other classes than the true one.

    For survival, the share of the other patients with whom the risks are known to be in the wrong order.
    """
    if "label" in patients:
        given = {name: patients[f"p_{name}"].where(patients["label"] == name) for name in classes}
        return 1 - pd.DataFrame(given).max(axis=1)
    known = patients.reindex(columns=["time_months", "event", "risk"]).dropna()
    months, event, risk = known.to_numpy(float).T
    wrong = (event[:, None] > 0) & (months[:, None] < months) & (risk[:, None] < risk)
    return pd.Series(np.sum(wrong | wrong.T, axis=1) / max(1, len(known) - 1), known.index)
