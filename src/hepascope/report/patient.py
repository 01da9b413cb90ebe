"""One printable page for one new patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hepascope.explain.heat import Heat, Kind
from hepascope.explain.hotspots import hotspots
from hepascope.models.card import ModelCard
from hepascope.models.tasks import SURVIVAL_YEARS, ClassScale, RiskScale
from hepascope.report import wording
from hepascope.report.figures import ARTEFACTS, RISK_GROUPS, month_ticks
from hepascope.report.heat import HEAT_WORDS, HOTSPOT_TITLES, Backdrop, draw_heat, draw_stain, hotspot_caption
from hepascope.report.markup import as_jpeg, data_uri, template
from hepascope.report.style import GREY, colour
from hepascope.settings import CohortSettings
from hepascope.slides.slide import Slide
from hepascope.slides.survey import survey_slide
from hepascope.stats.curves import StepCurve
from hepascope.store.fingerprint import fingerprint

PLACES = 6
_PLACE_PX = 320
_CURVE_POINTS = 240
_DOUBTFUL_SHARE = 0.2


@dataclass(frozen=True)
class SlidePictures:
    """RGB uint8. A slide that cannot be read has only its map."""

    stain: np.ndarray | None = None
    heat: np.ndarray | None = None
    places: Sequence[tuple[str, str, np.ndarray]] = field(default_factory=list)  # title, caption and picture


@dataclass(frozen=True)
class PatientPages:
    """What the pages of one model's patients share."""

    card: ModelCard
    scales: Sequence[RiskScale | ClassScale]  # of the fold models that scored them
    heat: tuple[str, Kind] | None  # the model that was mapped, and how

    @property
    def months(self) -> np.ndarray:
        """Nothing is known of survival beyond the longest follow-up in training."""
        longest = min(scale.follow_up_months for scale in self.scales if isinstance(scale, RiskScale))
        return np.linspace(0, longest, _CURVE_POINTS)

    @cached_property
    def _identity(self) -> str:
        """The scales follow the weights, and so stand for them."""
        return fingerprint(self.card.recipe, self.card.analysis, self.card.inputs, self.scales)[:12]

    def page(
        self,
        score: pd.Series,
        survival: np.ndarray | None,
        slides: pd.DataFrame,
        pictures: Mapping[str, SlidePictures],
        warnings: Sequence[str],
        simulated: bool,
    ) -> str:
        """`score` and `slides` are the patient's rows of predictions.csv and slides.csv; `survival` is at `months`."""
        card = self.card
        return template("patient.html").render(
            card=card,
            score=score,
            simulated=simulated,
            result=self._classes() if survival is None else self._survival(score, survival),
            slides=slides.assign(quality=[_quality(row) for _, row in slides.iterrows()]).to_dict("records"),
            pictures=pictures,
            picture=lambda rgb: data_uri("image/jpeg", as_jpeg(rgb, simulated)),
            heat=self.heat and (self.heat[0], *HEAT_WORDS[self.heat[1]]),
            warnings=[*warnings, *_slide_warnings(slides)],
            identity=self._identity,
            folds=len(self.scales),
            wording=wording,
            version=version("hepascope"),
            today=date.today(),
        )

    def _classes(self) -> dict[str, Any]:
        shares = np.mean([scale.shares for scale in self.scales if isinstance(scale, ClassScale)], axis=0)
        return {"classes": [(name, colour(code), shares[code]) for code, name in enumerate(self.card.classes)]}

    def _survival(self, score: pd.Series, survival: np.ndarray) -> dict[str, Any]:
        months, settings = self.months, CohortSettings.model_validate(self.card.outcome)
        curves = [
            StepCurve(np.array(scale.hazard_months), np.array(scale.cohort_survival), 1)
            for scale in self.scales
            if isinstance(scale, RiskScale)
        ]

        def cohort(at: np.ndarray | float) -> Any:
            return np.mean([curve(at) for curve in curves], axis=0)

        own = {years: score[f"survival_{years}y"] for years in SURVIVAL_YEARS}
        return {
            "title": wording.outcome_title(settings),
            "months": months,
            "ticks": month_ticks(months[-1]),
            "patient": survival,
            "cohort": cohort(months),
            "colours": (RISK_GROUPS[f"{score['risk_group'].capitalize()} risk"], GREY),
            "years": [(years, value, cohort(12 * years)) for years, value in own.items() if not np.isnan(value)],
        }


def slide_pictures(slide: Slide, name: str, heat: Heat | None, folder: Path) -> SlidePictures:
    ground = Backdrop.read(slide)
    if heat is None:
        return SlidePictures(draw_stain(ground))
    titles = HOTSPOT_TITLES[heat.kind]
    spots = [
        (title, spot)
        for sign, title in titles.items()
        for spot in hotspots(heat, folder, name, PLACES // len(titles), sign)
    ]
    boxes = [spot.box for _, spot in spots]
    places = [
        (
            title,
            f"{hotspot_caption(heat, spot.value)} · {box.right - box.left:.0f} µm",
            slide.read(box.left, box.top, _PLACE_PX, (box.right - box.left) / _PLACE_PX),
        )
        for (title, spot), box in zip(spots, boxes, strict=True)
    ]
    if heat.kind == "attention":
        from hepascope.explain.attention import on_tissue  # slow to import

        heat = on_tissue(heat, survey_slide(slide))
    return SlidePictures(draw_stain(ground), draw_heat(heat, ground, boxes=boxes), places)


def _quality(slide: pd.Series) -> str:
    if pd.isna(slide["tissue_mm2"]):
        return "given as features, so its quality was not checked"
    shares = {name.lower(): slide[key] for key, name in ARTEFACTS.items() if slide[key] > 0}
    lost = ", ".join(f"{max(share, 0.001):.1%} {name}" for name, share in shares.items())
    return f"{slide['tissue_mm2']:.3g} mm² of tissue at {slide['mpp']:.2f} µm/px; left out: {lost or 'nothing'}"


def _slide_warnings(slides: pd.DataFrame) -> list[str]:
    lost = slides.set_index("slide")[list(ARTEFACTS)].astype(float).sum(axis=1).clip(upper=1)
    return [
        *(f"{row.slide} was not used. {row.reason}" for row in slides[slides["status"] != "ok"].itertuples()),
        *(f"{share:.0%} of {slide} was left out." for slide, share in lost[lost > _DOUBTFUL_SHARE].items()),
    ]
