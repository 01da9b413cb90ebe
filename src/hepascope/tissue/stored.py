"""What the tissue step stored for one slide, read when a model first asks for it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hepascope.tissue.maps import TissueMap, load_map
from hepascope.tissue.pool import TilePool, load_pool


@dataclass(frozen=True, eq=False)
class SlideTissue:
    map_path: Path
    pool_path: Path
    fine_map_path: Path | None = None

    @cached_property
    def map(self) -> TissueMap:
        return load_map(self.map_path)

    @cached_property
    def fine_map(self) -> TissueMap:
        """From tiles of 150 pixels."""
        assert self.fine_map_path
        return load_map(self.fine_map_path)

    @cached_property
    def pool(self) -> TilePool:
        return load_pool(self.pool_path)
