"""What is stored for one slide's ARGUS windows, read when a model first asks for it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from hepascope.features.bags import Bag, read_bag
from hepascope.features.files import open_features
from hepascope.nuclei.storage import NucleiFile
from hepascope.slides.regions import Box, Region
from hepascope.slides.windows import window_at


@dataclass(frozen=True, eq=False)
class SlideWindows:
    views_path: Path
    """A feature file with a row per window: the macro view's features, and then the meso view's."""
    nuclei_path: Path | None = None
    tumour: Region | None = None
    """Where epithelial nuclei count as tumour. None if the tumour is not known."""

    @cached_property
    def views(self) -> Bag:
        return read_bag(self.views_path)

    @cached_property
    def xy_um(self) -> np.ndarray:
        """(windows, 2) top-left corners, from the level-0 origin. On a biopsy they may be off the grid, or negative."""
        with open_features(self.views_path) as file:
            return file.coords[:] * float(file.facts["mpp"])

    def box(self, window: int) -> Box:
        return window_at(*self.xy_um[window].tolist())

    def nuclei(self, window: int, *, outlines: bool = False) -> pd.DataFrame:
        return self.nuclei_file.read(self.box(window), outlines=outlines)

    @cached_property
    def nuclei_file(self) -> NucleiFile:
        assert self.nuclei_path
        return NucleiFile(self.nuclei_path, self.tumour)
