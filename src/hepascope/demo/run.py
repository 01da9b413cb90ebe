"""`hepascope demo`: two simulated cohorts through the same code as real slides."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hepascope.demo.cohort import Design, SimulatedCohort, simulate_cohort, slide_count
from hepascope.demo.outlines import outline_slides
from hepascope.runtime.progress import progress, say
from hepascope.settings import typed_path
from hepascope.steps.extract import extract
from hepascope.steps.results import RunResult
from hepascope.steps.run import run
from hepascope.steps.teach import teach

# Nuclei are the costly step, and a thin core spreads little tissue over several windows.
BIOPSIES = Design(icc_share=0.5, mixed_share=0, core_um=280)
# With traits that go together, a few dozen deaths are enough for a clear result.
RESECTIONS = Design(icc_share=0, mixed_share=0, trait_correlation=0.5)
OUTLINED_SLIDES = 12
MARGIN_UM = 112  # one tile: the usual margin would swallow these nodules whole
INNER_FOLDS = 3

_EXTRACTION: dict[str, Any] = {"encoder": "stain-texture", "patient_pattern": r"^SIM-\d+"}


@dataclass(frozen=True)
class DemoResult:
    survival: RunResult
    subtype: RunResult


def demo(
    folder: str | Path = "hepascope-demo",
    *,
    biopsies: int = 30,
    biopsy_um: int = 2250,
    resections: int = 84,  # comparing the nuclei of the highest and lowest risks takes 80
    resection_um: int = 1000,
    seed: int = 0,
    **flags: Any,
) -> DemoResult:
    """Simulate needle biopsies for a subtype study and resections for a survival study, and run both.

    `biopsies` and `resections` count patients, and the lengths are those of their slides. `flags` go to both runs.
    """
    folder = typed_path(folder)
    say(
        "Everything here is simulated, with far stronger effects than real cohorts have. To be quick and need no "
        "download, slides are tiny, the encoder is the weightless stain-texture, and each fold trains fewer models."
    )
    flags = {"training": {"inner_folds": INNER_FOLDS}} | flags
    subtype = subtype_study(folder, biopsies, biopsy_um, seed, **flags)
    survival = survival_study(folder, resections, resection_um, seed, **flags)
    say(f"\nThe two reports:\n{subtype.report}\n{survival.report}")
    return DemoResult(survival, subtype)


def subtype_study(folder: Path, patients: int, length_um: int, seed: int, **flags: Any) -> RunResult:
    say(
        f"\nSubtype: {patients} patients with needle biopsies {length_um / 1000:g} mm long, which run from liver into "
        "a tumour. HCC grows in trabeculae, and ICC in glands with stroma between them. Nothing is outlined, so ARGUS "
        "is given all tissue."
    )
    cohort = _simulate(folder / "biopsies", patients, length_um, BIOPSIES, seed)
    return _run(cohort, "subtype", folder / "subtype", seed, **flags)


def survival_study(folder: Path, patients: int, side_um: int, seed: int, **flags: Any) -> RunResult:
    say(
        f"\nSurvival: {patients} patients with HCC, on slides {side_um / 1000:g} mm wide. Necrosis, nuclear atypia and "
        "central fibrosis shorten survival; inflammation and fibrosis at the tumour's edge lengthen it. Tissue classes "
        f"are taught from the simulator's outlines of {OUTLINED_SLIDES} slides. The tumour's margin is {MARGIN_UM} µm "
        "in place of 500."
    )
    cohort, study = _simulate(folder / "resections", patients, side_um, RESECTIONS, seed), folder / "survival"
    extract(cohort.slides, out=study, seed=seed, **_EXTRACTION)
    teach(study, annotations=outline_slides(cohort, OUTLINED_SLIDES))
    return _run(cohort, "survival", study, seed, duxplore={"margin_um": MARGIN_UM}, **flags)


def _simulate(folder: Path, patients: int, side_um: int, design: Design, seed: int) -> SimulatedCohort:
    with progress("Simulating slides", slide_count(patients)) as advance:
        return simulate_cohort(
            folder, patients=patients, seed=seed, side_um=side_um, design=design, on_slide=lambda: advance(1)
        )


def _run(cohort: SimulatedCohort, task: str, out: Path, seed: int, **flags: Any) -> RunResult:
    return run(cohort.slides, out=out, clinical=cohort.clinical, task=task, seed=seed, **_EXTRACTION, **flags)
