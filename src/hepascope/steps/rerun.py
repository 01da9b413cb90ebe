"""What a run may do to a study that already holds models: add to them, and never change them unasked."""

from collections.abc import Mapping, Sequence

import pandas as pd

from hepascope.errors import InputError
from hepascope.models.card import ModelCard, stored_cards
from hepascope.models.recipes import Recipe, expanded
from hepascope.runtime.progress import say
from hepascope.settings import Settings
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.sources import usable
from hepascope.steps.tile_extractor import TileExtractor
from hepascope.steps.trained import finished_names
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study
from hepascope.validation.cross_validation import Experiment

INPUTS_IN_WORDS = {
    **dict.fromkeys(("tissue", "fine map"), "tissue classes"),
    **dict.fromkeys(("bag", "views"), "tumour regions"),
    "graphs": "tumour regions or nuclei",
}


def analysis_fingerprints(
    enrolled: Enrolment, splits: pd.DataFrame, extractor: TileExtractor | None, settings: Settings
) -> dict[str, str]:
    """All that a study's models share, in parts, so that a message can say which has changed."""
    patient_of = enrolled.patient_of_slide()
    inputs = sorted(
        (patient_of[entry.slide], entry.slide, extractor.fingerprint(entry) if extractor else entry.file_identity)
        for entry in usable(enrolled.entries)
    )
    trained_with = settings.for_models.model_dump(exclude={"duxplore": {"margin_um"}})
    return {
        "slides or features": fingerprint(inputs),
        "outcomes or sites": fingerprint(enrolled.cohort.patients.to_csv(lineterminator="\n")),
        "splits": fingerprint(sorted(splits.astype(str).to_numpy().tolist())),
        "training settings": fingerprint(trained_with, settings.bag, settings.seed),
    }


def outdated_inputs(finished: Sequence[ModelCard], experiment: Experiment) -> list[str]:
    """What finished models were fed that has since been taught or chosen anew, in words."""
    changed = (
        need for card in finished for need, now in experiment.inputs.items() if card.inputs.get(need, now) != now
    )
    return list(dict.fromkeys(INPUTS_IN_WORDS.get(need, need) for need in changed))


def still_current(
    finished: Sequence[ModelCard], wanted: Sequence[Recipe], experiment: Experiment, analysis: Mapping[str, str]
) -> list[str]:
    """The models that training again would only repeat."""
    return [
        card.name
        for card in finished
        if card.analysis == analysis and card.recipe in wanted and not outdated_inputs([card], experiment)
    ]


def refuse_replacing(
    study: Study, stored: Sequence[Mapping[str, str]], wanted: Mapping[str, str], inputs: Sequence[str] = ()
) -> None:
    if changed := [
        *(part for part, value in wanted.items() if any(each.get(part) != value for each in stored)),
        *inputs,
    ]:
        raise InputError(
            f"{study.root} holds models that were trained with other {' and other '.join(changed)}. To replace them, "
            "add --overwrite. To keep them, give this study as SLIDES and a new --out: its features are reused."
        )


def with_finished_models(study: Study, settings: Settings) -> Settings:
    """Finished models keep their order: a primary model that is chosen after its score was seen would flatter."""
    if not (finished := finished_names(study)):
        return settings
    # Parts finish first, so a stopped run may have finished them and not yet its primary model.
    wanted = {*finished, *expanded(settings.models)}
    earlier = [name for name in study.manifest().get("models", ()) if wanted & set(expanded([name]))]
    models = tuple(dict.fromkeys([*earlier, *settings.models]))
    if (primary := expanded(models)[0]) != expanded(settings.models)[0]:
        say(f"The primary model stays {primary}, which was chosen before any result was seen.")
    bag = settings.bag or next(card.bag for card in stored_cards(study.root).values())
    return settings.model_copy(update={"models": models, "bag": bag})
