"""The `tiles` step: each slide's tile features and overlay."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hepascope.features import tiles as tile_step
from hepascope.features.catalogue import Encoder
from hepascope.features.files import write_features
from hepascope.features.space import encoder_identity
from hepascope.settings import Settings
from hepascope.slides import stain, tiling
from hepascope.slides.slide import Slide, open_slide
from hepascope.slides.survey import survey_slide
from hepascope.steps.extraction import Extractor, OnShare
from hepascope.steps.sources import Entry
from hepascope.store.atomic import write_picture
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import Study

if TYPE_CHECKING:
    from hepascope.runtime.inference import Run


@dataclass(frozen=True)
class TileExtractor(Extractor):
    encoder: Encoder
    settings: Settings
    step = "tiles"
    title = "Tile features"

    @cached_property
    def engine(self) -> Run:
        from hepascope.features.networks import tile_engine
        from hepascope.runtime.device import choose_device

        settings = self.settings
        return tile_engine(
            self.encoder, settings.encoder_folder, choose_device(settings.device), settings.tiles.size_px
        )

    def fingerprint(self, entry: Entry) -> str:
        tiles, versions = self.settings.tiles, (tiling.STEP_VERSION, tile_step.STEP_VERSION)
        grid = tiles.model_dump(exclude={"normalise_stain"})
        normalised = [stain.STEP_VERSION] if tiles.normalise_stain else []
        return fingerprint(entry.identity, entry.mpp, grid, encoder_identity(self.encoder), versions, *normalised)

    def files(self, slide: str, study: Study) -> dict[str, Path]:
        return {"features": study.tiles(slide), "overlay": study.overlay(slide)}

    def prepare(self) -> None:
        _ = self.engine

    def remark(self, extracted: Sequence[Entry]) -> str | None:
        """A slow disk shows here, and no faster processor would help it."""
        reading, encoding = (
            sum(each.measures.get(key, 0) for each in extracted) for key in ("reading_s", "encoding_s")
        )
        return f"  Summed over threads, reading took {reading:.0f} s and the encoder {encoding:.0f} s."

    def write(self, entry: Entry, files: dict[str, Path], on_share: OnShare) -> dict[str, float]:
        tiles = self.settings.tiles
        with open_slide(entry.path, entry.mpp) as slide:
            encoded = tile_step.encode_slide(slide, survey_slide(slide), self.engine, tiles, on_share)
        facts = slide_facts(entry, slide)
        write_features(files["features"], encoded.features, encoded.xy_level0, self.encoder, tiles, **facts)
        write_picture(files["overlay"], encoded.overlay)
        return encoded.measures


def slide_facts(entry: Entry, slide: Slide) -> dict[str, Any]:
    """What a feature file says of its slide."""
    return {
        "name": entry.slide,
        "mpp": slide.mpp,
        "level0_width": slide.dimensions[0],
        "level0_height": slide.dimensions[1],
        "slide_identity": entry.identity,
        "simulated": entry.simulated,
    }
