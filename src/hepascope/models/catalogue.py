"""The models that --models takes, one row each. A model's code is imported only when it is used."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

from hepascope.settings import ModelSettings, TaskName

if TYPE_CHECKING:
    from hepascope.models.interface import Model

Need = Literal["bag", "coordinates", "tissue", "fine map", "tumour", "views", "graphs", "covariates", "site"]


@dataclass(frozen=True)
class ModelRow:
    code: str
    needs: set[Need]
    method: str  # completes "NAME is ..." in the report's methods
    parts: tuple[str, ...] = ()  # models that are trained first, on the same splits, and handed to this one
    fixed: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # settings that make this row a variant
    only_in_training: set[Need] = field(default_factory=set)  # of its needs, those that new patients are spared
    is_quick: bool = False  # trains in seconds, and so is also scored with whole sites held out
    version: int = 1  # raised when training changes, so that stored folds are not mixed with new ones

    def model_class(self) -> type[Model]:
        return resolve_name(f"hepascope.models.{self.code}")

    def own_settings(self, settings: ModelSettings) -> ModelSettings:
        tables = {name: getattr(settings, name).model_copy(update=keys) for name, keys in self.fixed.items()}
        return settings.model_copy(update=tables)


_GENERAL = {
    "ensemble": ModelRow(
        "ensemble:Ensemble",
        set(),
        "a weighted sum of its parts' scores, with weights learnt on validation scores",
        version=2,
    ),
    "linear": ModelRow(
        "linear:Linear",
        {"bag"},
        "a ridge-penalised linear model on the standardised mean of a patient's tile features",
        is_quick=True,
        version=2,
    ),
    "covariance": ModelRow(
        "covariance:Covariance",
        {"bag"},
        "a ridge-penalised linear model on the matrix logarithm of the covariance of a patient's tile features",
        is_quick=True,
    ),
    "moments": ModelRow(
        "covariance:Moments",
        {"bag"},
        "a ridge-penalised linear model on the matrix logarithm of the second moments of a patient's tile features",
        is_quick=True,
    ),
    "clinical": ModelRow(
        "clinical:Clinical", {"covariates"}, "a ridge-penalised linear model on the covariates", is_quick=True
    ),
    "ensemble+clinical": ModelRow(
        "with_clinical:WithClinical",
        {"covariates"},
        "a weighted sum of the ensemble's and the clinical model's scores, with weights learnt on validation scores",
        parts=("ensemble", "clinical"),
    ),
    "site-only": ModelRow("clinical:SiteOnly", {"site"}, "a ridge-penalised linear model on the hospital alone"),
}

_BASELINES = {
    "abmil": ModelRow(
        "baselines.abmil:Abmil", {"bag"}, "a gated attention network over a patient's tiles (Ilse et al., 2018)"
    ),
    "dsmil": ModelRow(
        "baselines.dsmil:Dsmil",
        {"bag"},
        "a dual-stream network that attends by likeness to the top tile (Li et al., 2021)",
    ),
    "clam-sb": ModelRow("baselines.clam:ClamSb", {"bag"}, "single-branch CLAM (Lu et al., 2021)"),
    "clam-mb": ModelRow(
        "baselines.clam:ClamMb", {"bag"}, "CLAM with an attention branch for each class (Lu et al., 2021)"
    ),
    "clam": ModelRow(
        "baselines.clam:Clam", {"bag"}, "single-branch CLAM without its clustering loss (Lu et al., 2021)"
    ),
    "transmil": ModelRow(
        "baselines.transmil:Transmil", {"bag"}, "a transformer with Nyström attention (Shao et al., 2021)"
    ),
    "acmil": ModelRow(
        "baselines.acmil:Acmil", {"bag"}, "attention with several branches and top tiles masked (Zhang et al., 2024)"
    ),
    "ibmil": ModelRow(
        "baselines.ibmil:Ibmil", {"bag"}, "attention adjusted by a dictionary of bag prototypes (Lin et al., 2023)"
    ),
    "mhim-mil": ModelRow(
        "baselines.mhim:Mhim", {"bag"}, "attention trained with a teacher's easiest tiles hidden (Tang et al., 2023)"
    ),
    "patch-gcn": ModelRow(
        "baselines.patch_gcn:PatchGcn", {"bag", "coordinates"}, "a graph network over tiles (Chen et al., 2021)"
    ),
    "gtmil": ModelRow(
        "baselines.gtmil:Gtmil", {"bag", "coordinates"}, "a graph transformer over tiles (Zheng et al., 2022)"
    ),
    "npkc-mil": ModelRow(
        "baselines.npkc:Npkc",
        {"views", "graphs"},
        "a reconstruction of NPKC-MIL (Wang and Yuan, 2024)",
        only_in_training={"graphs"},
    ),
    "deepsurv": ModelRow(
        "baselines.deepsurv:Deepsurv", {"bag"}, "a perceptron on mean tile features (Katzman et al., 2018)"
    ),
}

_MACRO, _MICRO = "duxplore.macro:MacroNet", "duxplore.micro:MicroNet"
_DUXPLORE = {
    "duxplore": ModelRow(
        "duxplore.fusion:Duxplore",
        {"tissue"},
        "DuXplore's fusion head on the frozen embeddings of Macro-Net and Micro-Net, which gives PaTRS",
        parts=("macro-net", "micro-net"),
    ),
    "macro-net": ModelRow(_MACRO, {"tissue"}, "DuXplore's network on the tissue map, which gives MaTRS"),
    "micro-net": ModelRow(_MICRO, {"tissue"}, "DuXplore's network on a stack of sampled tiles, which gives MiTRS"),
    "pathfinder": ModelRow(
        "duxplore.macro:Pathfinder", {"tissue"}, "PathFinder's MacroNet on tissue probabilities (Liang et al., 2023)"
    ),
    "fractions": ModelRow(
        "duxplore.fractions:Fractions",
        {"tissue"},
        "a ridge-penalised linear model on the share of each tissue class",
        is_quick=True,
    ),
}
STACK_SIZES = (8, 9, 16, 18, 27, 36)  # the paper gives two lists, and this is both
_DUXPLORE_INPUTS = {
    "macro-net-150": ModelRow(
        _MACRO, {"tissue", "fine map"}, "Macro-Net on a map of 150-pixel tiles", fixed={"duxplore": {"fine_map": True}}
    ),
    **{
        f"micro-net-{sampler}-{count}": ModelRow(
            _MICRO,
            {"tissue", "tumour"} if sampler == "tumour" else {"tissue"},
            f"Micro-Net on {count} tiles, with {sampler} sampling",
            fixed={"duxplore": {"sampler": sampler, "stack_tiles": count}},
        )
        for sampler in ("category", "random", "tumour")
        for count in STACK_SIZES
    },
}

_ARGUS = "argus.model:Argus"
_ARGUS_ABLATIONS = {
    f"argus-{letter}": ModelRow(
        _ARGUS,
        {"views", "graphs"} if geometry else {"views"},
        f"ARGUS {words}",
        fixed={"argus": {"alignment": alignment, "geometry": geometry, "guided_fusion": guided_fusion}},
    )
    for letter, alignment, geometry, guided_fusion, words in (
        ("a", False, False, False, "without view alignment or cell graphs"),
        ("b", True, False, False, "without cell graphs"),
        ("c", False, True, False, "without view alignment or guided fusion"),
        ("d", True, True, False, "without guided fusion"),
        ("e", False, True, True, "without view alignment"),
    )
}

MODELS: dict[str, ModelRow] = {
    **_GENERAL,
    **_DUXPLORE,
    "argus": ModelRow(
        _ARGUS, {"views", "graphs"}, "ARGUS, which fuses two fields of view of each window with its cell graph"
    ),
    **_BASELINES,
    **_DUXPLORE_INPUTS,
    **_ARGUS_ABLATIONS,
}

# Each is taken where the input can feed it. The numbers are the usual shares, which a training fold may move.
ENSEMBLE_PARTS: dict[TaskName, dict[str, int]] = {
    "survival": {"linear": 3, "covariance": 3, "abmil": 0, "duxplore": 1},
    "subtype": {"linear": 0, "covariance": 1, "moments": 2, "abmil": 1, "argus": 1},
}

# Names for several models at once. The first is the primary one, and those that the input cannot feed are left out.
TABLES = {
    "duxplore-table": ("duxplore", "macro-net", "micro-net", "deepsurv", "clam", "transmil", "pathfinder", "fractions"),
    "duxplore-inputs": ("macro-net", *_DUXPLORE_INPUTS),
    "argus-table": ("argus", *(name for name in _BASELINES if name not in ("clam", "deepsurv"))),
    "argus-ablation": ("argus", *_ARGUS_ABLATIONS),
}
