"""The `views` step: each slide's windows, their two views' features, and a picture of where they lie."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hepascope.errors import SlideError
from hepascope.features import views
from hepascope.features.files import write_features
from hepascope.features.space import encoder_identity
from hepascope.runtime.weights import file_digest
from hepascope.settings import Settings
from hepascope.slides import tiling, windows
from hepascope.slides.overlay import draw_overlay
from hepascope.slides.regions import Region
from hepascope.slides.slide import Slide, open_slide
from hepascope.slides.survey import Survey, survey_slide
from hepascope.steps.extraction import Extractor, OnShare
from hepascope.steps.sources import Entry
from hepascope.steps.tile_extractor import TileExtractor, slide_facts
from hepascope.steps.tissue_extractor import TissueExtractor
from hepascope.steps.tumour import TumourSource
from hepascope.store.atomic import write_picture
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study
from hepascope.tissue.maps import load_map
from hepascope.tissue.tumour import mapped_tumour, outlined_tumour

if TYPE_CHECKING:
    from hepascope.runtime.inference import Engine


@dataclass(frozen=True)
class ViewExtractor(Extractor):
    tiles: TileExtractor  # for its encoder
    tumour: TumourSource
    tissue: TissueExtractor | None  # which has made the maps, if the tumour is taken from them
    step = "views"
    title = "Views"

    @property
    def settings(self) -> Settings:
        return self.tiles.settings

    @cached_property
    def tumour_engine(self) -> Engine:
        from hepascope.runtime.device import choose_device

        assert self.tumour.network
        return self.tumour.network.engine(choose_device(self.settings.device))

    def windows_fingerprint(self, entry: Entry) -> str:
        if outline := self.tumour.outline_of(entry):
            region = file_digest(outline)
        elif self.tumour.network:
            region = self.tumour.network.id
        elif self.tumour.from_map and self.tissue:
            region = self.tissue.fingerprint(entry)
        else:
            region = "not outlined" if self.tumour.outlines else "all tissue"
        return fingerprint(entry.identity, entry.mpp, region, tiling.STEP_VERSION, windows.STEP_VERSION)

    def fingerprint(self, entry: Entry) -> str:
        return fingerprint(self.windows_fingerprint(entry), encoder_identity(self.tiles.encoder), views.STEP_VERSION)

    def files(self, slide: str, study: Study) -> dict[str, Path]:
        overlay = study.overlay(slide)
        return {"views": study.views(slide), "windows_overlay": overlay.parent / "windows" / overlay.name}

    def prepare(self) -> None:
        self.tiles.prepare()
        if self.tumour.network:
            _ = self.tumour_engine

    def write(self, entry: Entry, files: dict[str, Path], on_share: OnShare) -> dict[str, float]:
        with open_slide(entry.path, entry.mpp) as slide:
            survey = survey_slide(slide)
            tumour = self._region(entry, slide, survey)
            xy_level0 = np.rint(windows.choose_windows(survey, tumour) / slide.mpp).astype(np.int64)
            encoded = views.encode_views(slide, xy_level0, self.tiles.engine, on_share)
        write_features(
            files["views"],
            encoded.features,
            encoded.xy_level0,
            self.tiles.encoder,
            views.READ,
            tumour.cropped() if tumour else None,
            hepascope_bag="both-views",
            **slide_facts(entry, slide),
        )
        write_picture(
            files["windows_overlay"],
            draw_overlay(
                survey, xy_level0, encoded.verdicts, windows.WINDOW_UM, slide.mpp, as_windows=True, tumour=tumour
            ),
        )
        counts = {"windows": len(encoded.features), "windows_left_out": len(xy_level0) - len(encoded.features)}
        area = {"tumour_mm2": survey.region.within(tumour).area_um2 / 1e6} if tumour else {}
        return {**survey.measures, **counts, **area}

    def _region(self, entry: Entry, slide: Slide, survey: Survey) -> Region | None:
        if outline := self.tumour.outline_of(entry):
            return outlined_tumour(outline, slide)
        if self.tumour.network:
            from hepascope.tissue.deeplab import segment_tumour

            return segment_tumour(self.tumour_engine, slide, survey)
        if self.tumour.from_map:
            return mapped_tumour(load_map(entry.files["map"]))
        if self.tumour.outlines:
            # Tumour from some slides and all tissue from others would let a model learn who was outlined.
            raise SlideError(
                f"It has no annotations in {self.tumour.outlines.folder}, as other slides have. Outline its tumour, or "
                "train a network on the others with `hepascope teach --deeplab`."
            )
        return None
