"""The page that `predict` writes for each patient, with the maps behind it, which the viewer shows too."""

from contextlib import suppress

import pandas as pd

from hepascope.errors import SlideError
from hepascope.explain.heat import Kind, load_heat
from hepascope.explain.subjects import Subjects
from hepascope.models.card import ModelCard
from hepascope.report.heat import draw_heat
from hepascope.report.patient import PatientPages, SlidePictures, slide_pictures
from hepascope.runtime.progress import progress, say
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.heat_maps import mapping_model, store_heat_maps
from hepascope.steps.score_sheet import ScoreSheet
from hepascope.steps.second_cohort import seen_in_training
from hepascope.steps.stored import patient_page
from hepascope.store.atomic import write_text
from hepascope.store.study import Study


def write_patient_pages(
    target: Study, card: ModelCard, sheet: ScoreSheet, enrolled: Enrolment, subjects: Subjects, own_ids: bool
) -> None:
    """Of the primary model, whose card this is. `subjects` are all the patients on the sheet."""
    scored, slides = sheet.scored[card.name], enrolled.table()
    scores = sheet.by_patient[sheet.by_patient["model"] == card.name].set_index("patient", drop=False)
    has_slides, mapped = enrolled.sources.kind == "slides", mapping_model(card)
    heat = None
    if has_slides and mapped and mapped in subjects.fingerprints:
        heat = mapped, store_heat_maps(mapped, subjects, scores)
    pages = PatientPages(card, scored.scales, heat)
    simulated = {entry.slide for entry in enrolled.entries if entry.simulated}
    survival = scored.survival(pages.months) if card.task == "survival" else None
    namesakes = seen_in_training(enrolled, card, own_ids)["patient"]

    with progress("Patient pages", len(sheet.cases)) as advance:
        for row, (patient, case) in enumerate(sheet.cases.items()):
            pictures = {slide: _pictures(subjects, slide, heat and heat[1]) for slide in case.slides if has_slides}
            page = pages.page(
                scores.loc[patient],
                None if survival is None else survival[row],
                slides[slides["patient"] == patient],
                pictures,
                _warnings(card, scores.loc[patient], bool(namesakes[case.slides[0]])),
                not simulated.isdisjoint(case.slides),
            )
            write_text(patient_page(target, patient), page)
            advance(1)
    say(f"A printable page for each: {patient_page(target, patient).parent}")


def remove_patient_pages(target: Study) -> None:
    """A page must never outlive the prediction that it shows."""
    for page in patient_page(target, "").parent.glob("*.html"):
        page.unlink()


def _pictures(subjects: Subjects, name: str, kind: Kind | None) -> SlidePictures:
    heat = load_heat(subjects.folder, kind, name) if kind else None
    if slide := subjects.open_slide(name):
        with slide, suppress(SlideError):
            return slide_pictures(slide, name, heat, subjects.folder)
    return SlidePictures(heat=draw_heat(heat, None) if heat else None)


def _warnings(card: ModelCard, score: pd.Series, has_namesake: bool) -> list[str]:
    warnings = {
        "A slide of this patient trained the model, so the score flatters.": score["in_training"],
        "A training patient had this id. If that is the same person, the score flatters.": has_namesake
        and not score["in_training"],
        "A slide lies far from the training slides, so the score may not hold. Check its stain, scanner and organ.": (
            score["far_from_training"]
        ),
        f"The model was recalibrated to one hospital, on {card.recalibrated_on} of its patients.": card.recalibrated_on,
        "This is the score of the one best fold model, not the mean of all.": score.get("best_fold"),
    }
    return [text for text, holds in warnings.items() if holds]
