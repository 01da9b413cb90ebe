"""A methods paragraph for a paper, made from what the study really did."""

from importlib.metadata import version

from hepascope.models.catalogue import ENSEMBLE_PARTS, MODELS
from hepascope.report.summary import StudySummary
from hepascope.report.wording import cohort_sentence, counted, event_noun
from hepascope.settings import MONTE_CARLO
from hepascope.slides.windows import WINDOW_UM


def methods_paragraph(summary: StudySummary) -> str:
    used = int((summary.slides["status"] == "ok").sum())
    slides = counted(used, "simulated slide" if summary.card.simulated else "slide")
    cohort = cohort_sentence(summary.cohort.patients, summary.settings)
    opening = f"We analysed {slides} with Hepascope {version('hepascope')} ({cohort})."
    validation = _external(summary) if summary.is_external else _validation(summary)
    return " ".join(
        [opening, _features(summary), *summary.components, _models(summary), validation, _statistics(summary)]
    )


def _features(summary: StudySummary) -> str:
    card, tiles = summary.card, summary.settings.tiles
    pooling = "The tiles of all of a patient's slides formed one bag."
    if card.encoder is None:
        return f"Tile features ({card.space.width} values each) came from {card.space.origin}. {pooling}"
    source = f" ({card.encoder.hub_id}, frozen)" if card.encoder.hub_id else ""
    if card.bag != "tiles":
        return (
            f"Tissue was found by Otsu's method and cut into windows of {WINDOW_UM:g} µm, whose views were encoded by "
            f"{card.encoder.name}{source}. The windows of all of a patient's slides were taken together."
        )
    return (
        f"Tissue was found by Otsu's method and cut into tiles of {tiles.size_px} pixels at {tiles.mpp:g} µm per pixel "
        f"with at least {tiles.min_tissue:.0%} tissue; inked, blurred and folded tiles were left out. Each tile was "
        f"{'stain-normalised and ' * tiles.normalise_stain}encoded as {card.space.width} values by "
        f"{card.encoder.name}{source}. {pooling}"
    )


def _models(summary: StudySummary) -> str:
    primary, *others = summary.findings.models
    described = [f"The primary model, {primary}, is {MODELS[primary].method}."]
    if primary == "ensemble":
        # A study reports every part as a model too. A validation need not, and has the ensemble's own card.
        trained = [name for name in others if name in ENSEMBLE_PARTS[summary.card.task]]
        described.append(f"Its parts are {', '.join([part.name for part in summary.card.parts] or trained)}.")
    return " ".join(described + [f"The model {name} is {MODELS[name].method}." for name in others])


def _external(summary: StudySummary) -> str:
    return (
        f"The models were trained on {summary.card.patients:,} other patients, and applied with frozen weights, "
        "calibration and cut-offs. Intervals are 95% percentile intervals from resampling patients, the same "
        "resamples for every model."
    )


def _validation(summary: StudySummary) -> str:
    settings = summary.settings
    scores = summary.findings.models[summary.findings.primary].fold_scores
    folds, repeats = scores["fold"].nunique(), scores["repeat"].nunique()
    stratum = event_noun(settings) if settings.task == "survival" else "class"
    if settings.splits == MONTE_CARLO:
        splits = f"One in {settings.folds} patients was drawn for testing, stratified by {stratum}"
    elif settings.splits:
        splits = f"Patients were assigned to {counted(folds, 'test fold')} by an imported split"
    elif summary.findings.protocol == "sites":
        splits = f"Whole sites were dealt into {folds} folds, which were weighted by their comparable pairs"
    else:
        splits = f"Patients were split into {folds} folds, stratified by {stratum}"
    repeated = f", {repeats} times over" if repeats > 1 else ""
    return (
        f"{splits}{repeated} (seed {settings.seed}). Each training fold was split again into "
        f"{settings.training.inner_folds} parts; one model was fitted without each part, and their scores were "
        "averaged. That part chose a network's epoch; ridge models averaged over penalties by marginal likelihood. "
        "No test patient informed these models' scaling, fitting, stopping or cut-offs, and each was scored once per "
        "repeat. "
        "Scores are means over test folds, with 95% t-intervals widened for the overlap between training sets "
        "(Nadeau and Bengio, 2003)." + _site_check(summary)
    )


def _site_check(summary: StudySummary) -> str:
    findings = summary.findings
    if not findings.site_check:
        return ""
    way = "sites mixed" if findings.protocol == "sites" else "whole sites held out"
    again = f", and {', '.join(findings.other_protocol)} were also scored with {way}" * bool(findings.other_protocol)
    return f" To check for confounding, a model was given the site alone{again}."


def _statistics(summary: StudySummary) -> str:
    if summary.settings.task == "subtype":
        return (
            "Models minimised cross-entropy with classes weighted equally, and their probabilities were calibrated on "
            "validation scores. AUC (one class against the rest), F1 and precision are macro averages over classes, "
            "and a patient's class is the one whose probability most exceeds its share in training."
        )
    horizon = summary.findings.estimates[summary.findings.primary]["horizon_months"].mean
    over_folds = " on average. Log-rank tests and hazard ratios use one held-out score per patient and are descriptive."
    return (
        "Models maximised Cox's partial likelihood with Breslow's ties. The calibration slope, the baseline hazard and "
        "the cut-off between risk groups (the median) came from the validation scores of the training fold. We report "
        "Harrell's C-index and, weighted by the inverse probability of censoring, the time-dependent AUC, the "
        "integrated Brier score and the mean absolute error of restricted survival time, the last two up to "
        f"{horizon:.0f} months{'.' if summary.is_external else over_folds}"
    )
