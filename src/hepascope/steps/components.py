"""The report's sentences on which tissue the models saw, and on what stood in for the papers' components."""

from collections.abc import Set

from hepascope.models.catalogue import Need
from hepascope.slides.windows import WINDOW_UM
from hepascope.steps.readers import Readers
from hepascope.steps.tissue import TissueSource
from hepascope.steps.tumour import TumourSource
from hepascope.tissue.classes import TUMOUR

_CLASSES = {
    "patterns": "Tissue classes are unnamed patterns, in place of PaSegNet's classes.",
    "named patterns": "Tissue classes are patterns that the user named, in place of PaSegNet's classes.",
    "annotations": "Tissue classes come from a classifier taught from annotations, in place of PaSegNet.",
    "PaSegNet": "Tissue classes come from a PaSegNet checkpoint that the user supplied.",
    "PathFinder maps": "Tissue classes come from PathFinder's maps, which the user supplied.",
}
_NUCLEI = {
    "compact": "Nuclei were found by Hepascope's compact network, in place of HoVer-Net.",
    "HoVer-Net": "Nuclei were found by HoVer-Net, as in ARGUS.",
    "imported": "Nuclei were imported from the JSON files of HoVer-Net or CellViT.",
}
_BAGS = {"meso": "the meso view", "both-views": "both views"}


def component_sentences(readers: Readers, needs: Set[Need]) -> list[str]:
    reads, sentences = readers.reads(needs), []
    if readers.tissue and "tissue" in reads:
        sentences += _classes(readers.tissue, readers)
    if readers.tumour and "views" in reads:
        sentences += _windows(readers.tumour, readers)
        sentences.append(
            "Views were encoded by UNI, as in ARGUS."
            if readers.encoder == "uni"
            else f"Views were encoded by {readers.encoder}, in place of ARGUS's UNI."
        )
    if "bag" in needs and readers.bag in _BAGS:
        sentences.append(f"Models of bags were given {_BAGS[readers.bag]} of each window, in place of tiles.")
    if readers.nuclei and "graphs" in reads:
        sentences.append(_NUCLEI[readers.nuclei.kind])
    return sentences


def _classes(tissue: TissueSource, readers: Readers) -> list[str]:
    source = tissue.classifier.card.source
    sentences = [_CLASSES[source]]
    if source in ("patterns", "named patterns"):
        sentences.append(f"The patterns were found once, {_fitted_on(tissue.taught_on, readers)}.")
    elif source == "annotations":
        sentences.append(f"It was taught once, {_fitted_on(tissue.taught_on, readers)}.")
    if not tissue.classifier.finds(TUMOUR):
        sentences.append("No class is named tumour, so results from these classes describe all tissue.")
    return sentences


def _windows(tumour: TumourSource, readers: Readers) -> list[str]:
    windows = f"Windows of {WINDOW_UM:g} µm"
    if not tumour.is_known:
        return [f"{windows} cover all tissue, since nothing marks the tumour. ARGUS chooses them with a DeepLabv3."]
    outlined, slides = sum(readers.cohort.values()), len(readers.cohort)
    if outlined == slides:
        return [f"{windows} cover the tumour that the user outlined, in place of ARGUS's DeepLabv3."]
    if tumour.network is None:
        finder = "the tissue map's tumour class, in place of ARGUS's DeepLabv3"
    elif tumour.taught_on:
        fitted = _fitted_on(tumour.taught_on, readers)
        finder = f"a small DeepLabv3, in place of ARGUS's own. It was taught once from annotations, {fitted}"
    else:
        finder = "a DeepLabv3 that was trained beforehand"  # from a checkpoint, or kept with a stored model
    by_hand = f"outlined on {outlined} of {slides} slides, and on the rest " if outlined else ""
    return [f"{windows} cover the tumour, {by_hand}found by {finder}."]


def _fitted_on(identities: tuple[str, ...], readers: Readers) -> str:
    own, slides = len(readers.cohort.keys() & identities), len(readers.cohort)
    if not own:
        return "without outcomes, on slides outside this cohort"
    which = "this cohort's slides" if own == slides else f"{own} of this cohort's {slides} slides"
    return f"without outcomes, on {which}, which test folds also draw on"
