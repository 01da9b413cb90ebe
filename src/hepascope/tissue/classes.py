"""The eight tissue classes in PathFinder's order, the ways people write them, and the colour of every class."""

import re
import unicodedata
from pathlib import Path

from hepascope.errors import InputError

CLASSES = ("tumour", "empty", "fibrosis", "inflammation", "necrosis", "normal", "reaction", "steatosis")
TUMOUR, EMPTY, FIBROSIS, NECROSIS = "tumour", "empty", "fibrosis", "necrosis"

_SPELLINGS = {
    "tumour": "tumor tum tumour_cells tumor_cells viable_tumour viable_tumor cancer carcinoma malignant neoplastic "
    "hcc icc icca hepatocellular_carcinoma cholangiocarcinoma 肿瘤 癌",
    "empty": "emp background glass blank whitespace artefact artifact artefacts artifacts 空白 背景",
    "fibrosis": "fib fibrotic fibrous fibrous_tissue stroma connective_tissue collagen scar capsule septa portal "
    "portal_tract portal_tracts 纤维化 间质",
    "inflammation": "inf inflammatory inflammatory_cells immune immune_cells lymphocyte lymphocytes tils 炎症",
    "necrosis": "nec necrotic necrotic_tissue 坏死",
    "normal": "nor normal_liver normal_tissue liver hepatocyte hepatocytes parenchyma benign non_tumour non_tumor 正常",
    "reaction": "rea ductular_reaction bile_duct_reaction bile_duct bile_ducts 胆管反应",
    "steatosis": "ste steatotic fat fatty fatty_change fatty_liver 脂肪变性 脂肪",
}
_CLASS_BY_KEY = {word.replace("_", ""): name for name, words in _SPELLINGS.items() for word in (name, *words.split())}

# Okabe and Ito's colours for the classes and Paul Tol's for patterns. None is grey, like the thumbnail beneath.
# A class has the colour of its typical nuclei.
_CLASS_COLOURS = ("#D55E00", "#FFFFFF", "#009E73", "#F0E442", "#000000", "#56B4E9", "#CC79A7", "#E69F00")
_PATTERN_COLOURS = (
    *("#332288", "#DDCC77", "#117733", "#CC6677", "#88CCEE", "#882255"),
    *("#44AA99", "#999933", "#AA4499", "#6699CC", "#661100", "#FFAABB"),
)
PATTERNS = tuple(f"pattern {number}" for number in range(1, len(_PATTERN_COLOURS) + 1))
COLOURS = dict(zip(CLASSES + PATTERNS, _CLASS_COLOURS + _PATTERN_COLOURS, strict=True))


def tissue_class(written: str, source: Path) -> str:
    """The class that a name in the file `source` stands for. Signs count: "tumour?" and "tumour-" are not tumour."""
    key = re.sub(r"[\s_]|\b-\b", "", unicodedata.normalize("NFKC", written).casefold())
    if (name := _CLASS_BY_KEY.get(key)) is None:
        raise InputError(f"In {source}, {written[:80]!r} is not a tissue class. Use one of: {', '.join(CLASSES)}.")
    return name
