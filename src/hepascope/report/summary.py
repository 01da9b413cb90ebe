"""Everything that a report and metrics.json tell of a finished study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hepascope.cohort.matching import Cohort
from hepascope.models.card import ModelCard
from hepascope.models.catalogue import MODELS
from hepascope.settings import Settings
from hepascope.validation.external import EXTERNAL
from hepascope.validation.findings import Findings

ODD_TILES, ODD_TILE_RATIO = 150_000, 20  # a whole glass slide holds about 100,000 tiles of the default size


@dataclass(frozen=True)
class StudySummary:
    settings: Settings
    cohort: Cohort
    slides: pd.DataFrame  # as slides.csv
    overlays: Mapping[str, Path]
    card: ModelCard  # what the models share
    findings: Findings
    left_out: Mapping[str, str]  # a table's models that the input could not feed, and what each lacked
    components: Sequence[str]  # which tissue the models saw, and what stood in for the papers' components

    @property
    def is_external(self) -> bool:
        return self.findings.protocol == EXTERNAL

    @property
    def has_several_slides(self) -> bool:
        return bool(self.slides.loc[self.slides["status"] == "ok", "patient"].duplicated().any())

    @property
    def warnings(self) -> list[str]:
        found = [*self.cohort.warnings, *self.findings.warnings()]
        if failed := int((self.slides["status"] == "failed").sum()):
            found.append(f"{failed} of {len(self.slides)} slides could not be used. slides.csv gives each reason.")
        tiles = self.slides.loc[self.slides["status"] == "ok"].set_index("slide")["tiles"].dropna()
        if len(tiles) and len(huge := tiles[tiles > min(ODD_TILES, ODD_TILE_RATIO * tiles.median())]):
            found.append(
                f"{len(huge)} of the slides have very many tiles ({huge.idxmax()}: {huge.max():,}; the median is "
                f"{tiles.median():,.0f}). Check their pixel size and tissue mask."
            )
        encoder = self.card.encoder
        if encoder and encoder.pretrained_on_tcga == "yes" and self.cohort.patients.index.str.startswith("TCGA-").any():
            found.append(
                f"The encoder {encoder.name} was pretrained on TCGA slides, without outcomes, so it may have seen "
                "these test patients' tissue."
            )
        return found

    @property
    def encoder_note(self) -> str:
        """Stands under every table of scores."""
        sentences = [self._encoder]
        if self.card.settings.preset == "paper":
            sentences.append("Networks: the papers' sizes and schedules.")
        elif any(MODELS[name].needs & {"tissue", "views"} for name in self.findings.models):
            sentences.append("Networks: compact, not the papers' sizes.")
        return " ".join([*sentences, *self.components])

    @property
    def _encoder(self) -> str:
        encoder = self.card.encoder
        if encoder is None:
            return f"Features: {self.card.space.origin}; whether it was pretrained on TCGA is not known."
        pretraining = {"yes": "pretrained on TCGA", "no": "not pretrained on TCGA", "unknown": "pretraining not known"}
        return f"Encoder: {encoder.name}, {pretraining[encoder.pretrained_on_tcga]}."

    def as_json(self) -> dict[str, Any]:
        patients = self.cohort.patients
        outcomes = (
            {"events": int(patients["event"].sum())}
            if "event" in patients
            else {"classes": patients["label"].value_counts().sort_index().to_dict()}
        )
        context = {
            "simulated": self.card.simulated,
            "preset": self.card.settings.preset,
            "left_out": self.left_out,
            "features": self.encoder_note,
            "warnings": self.warnings,
        }
        return {"patients": len(patients), **outcomes, **context, **self.findings.as_json()}
