"""New patients' scores, with what to know before believing them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
from scipy.stats import binom

from hepascope.models.card import ModelCard
from hepascope.models.cases import Case, patient_cases
from hepascope.models.familiarity import FAMILIAR_SHARE
from hepascope.models.saved import SavedModel, Scored
from hepascope.report.wording import counted
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.frozen import FrozenModels
from hepascope.steps.second_cohort import seen_in_training
from hepascope.steps.sources import usable

UNLIKELY = 0.1


@dataclass(frozen=True, eq=False)
class ScoreSheet:
    cases: Mapping[str, Case]  # by patient
    scored: Mapping[str, Scored]  # by model, in the order of `cases`
    by_patient: pd.DataFrame
    by_slide: pd.DataFrame
    warnings: list[str]
    simulated: bool

    def scores_of(self, patients: pd.Index) -> dict[str, Scored]:
        rows = pd.Index(list(self.cases)).get_indexer(patients)
        return {name: own.rows(rows) for name, own in self.scored.items()}


def score_cohort(frozen: FrozenModels, enrolled: Enrolment, slides: Mapping[str, Case], own_ids: bool) -> ScoreSheet:
    card, patient_of = frozen.card, enrolled.patient_of_slide()
    slides = {
        slide: replace(case, covariates={name: case.covariates[name] for name in card.covariates})
        for slide, case in enrolled.cases(slides).items()
    }
    cases = patient_cases(patient_of, slides)
    scored = {name: model.score(list(cases.values())) for name, model in frozen.models.items()}

    seen = seen_in_training(enrolled, card, own_ids)
    distance = pd.Series(frozen.familiarity.distances(list(slides.values())), index=list(slides))
    labels = {
        "simulated": card.simulated or any(entry.simulated for entry in usable(enrolled.entries)),
        "recalibrated": bool(card.recalibrated_on),
        "best_fold": frozen.fold_model == "best",
    }
    marks = pd.DataFrame({"in_training": seen["slide"], "distance": distance, "far_from_training": distance > 1})
    marks = marks.assign(**{name: True for name, holds in labels.items() if holds})
    by_patient = _patient_table(scored, list(cases)).join(marks.groupby(patient_of).max(), on="patient")
    by_slide = _slide_table(frozen.models, by_patient, patient_of, slides, marks)
    warnings = _warnings(card, seen, marks, frozen.fold_model)
    return ScoreSheet(cases, scored, by_patient, by_slide, warnings, labels["simulated"])


def _patient_table(scored: Mapping[str, Scored], patients: Sequence[str]) -> pd.DataFrame:
    tables = [pd.DataFrame({"patient": patients, "model": name}).join(own.table()) for name, own in scored.items()]
    return pd.concat(tables, ignore_index=True)


def _slide_table(
    models: Mapping[str, SavedModel],
    by_patient: pd.DataFrame,
    patient_of: pd.Series,
    slides: Mapping[str, Case],
    marks: pd.DataFrame,
) -> pd.DataFrame:
    """A patient's only slide has been scored already."""
    ids = patient_of.rename_axis("slide").reset_index()
    is_one_of_several = ids["patient"].duplicated(keep=False)
    tables = [ids[~is_one_of_several].merge(by_patient.drop(columns=marks.columns))]
    if len(several := ids[is_one_of_several].reset_index(drop=True)):
        cases = [slides[slide] for slide in several["slide"]]
        tables += [several.assign(model=name).join(model.score(cases).table()) for name, model in models.items()]
    order = pd.MultiIndex.from_product([list(models), ids["slide"]], names=["model", "slide"])
    table = pd.concat(filter(len, tables)).set_index(["model", "slide"]).loc[order].reset_index()
    return table[tables[0].columns].join(marks, on="slide")


def _warnings(card: ModelCard, seen: pd.DataFrame, marks: pd.DataFrame, fold_model: str) -> list[str]:
    found = []
    if count := int(seen["slide"].sum()):
        found.append(f"{counted(count, 'slide')} trained this model (`in_training`), so their scores flatter.")
    if count := int((seen["patient"] & ~seen["slide"]).sum()):
        found.append(
            f"A training patient's id is also that of {counted(count, 'new slide')}. If those are the same people, "
            "their scores flatter; if not, give --own-ids."
        )
    # In a cohort a few are far by chance, and are only marked.
    far = int(marks["far_from_training"].sum())
    if far and binom.sf(far - 1, len(marks), 1 - FAMILIAR_SHARE) < UNLIKELY:
        found.append(
            f"{far} of {counted(len(marks), 'slide')} lie far from the training slides (`far_from_training`); of "
            f"familiar slides, {1 - FAMILIAR_SHARE:.0%} do. Check their stain, scanner and organ."
        )
    if card.recalibrated_on:
        found.append(f"This model was recalibrated to one hospital, on {card.recalibrated_on} of its patients.")
    if fold_model == "best":
        found.append(
            "These scores are those of the one fold model with the best validation score, not the mean of all."
        )
    if card.simulated:
        found.append("This model was trained on simulated slides, and says nothing about real patients.")
    return found
