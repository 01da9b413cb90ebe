"""A slide's nuclei on disk: one Parquet file with a row per nucleus and a row group per window."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hepascope.errors import InputError
from hepascope.nuclei.columns import MEASURES, type_column
from hepascope.nuclei.instances import TYPES
from hepascope.nuclei.windows import SEAM_UM, Window, windows_under
from hepascope.slides.regions import Box, Region
from hepascope.store.atomic import replacing

FORMAT_VERSION = 1
OUTLINE_UNIT_UM = 0.125

_KEY = b"hepascope"
_SCHEMA = pa.schema(
    {
        "x_um": pa.float32(),
        "y_um": pa.float32(),
        "type": pa.string(),
        **dict.fromkeys(MEASURES, pa.float16()),
        "outline": pa.list_(pa.int16()),  # x, y, x, y, ... from the centre, in OUTLINE_UNIT_UM
    }
)


def write_nuclei(
    path: Path,
    windows: Iterable[tuple[Window, pd.DataFrame]],
    *,
    fingerprint: str,
    grid_origin_um: tuple[float, float],
    tells_tumour: bool,
) -> dict[str, int]:
    """Write each window's table as it comes, and return the number of nuclei of each type."""
    written, counts = [], Counter(dict.fromkeys(TYPES, 0))
    with (
        replacing(path) as scratch,
        pq.ParquetWriter(
            scratch,
            _SCHEMA,
            compression="zstd",
            use_dictionary=["type", "outline.list.element"],
            use_byte_stream_split=["x_um", "y_um", *MEASURES],
            write_statistics=False,
        ) as writer,
    ):
        for window, table in windows:
            if len(table):
                writer.write_table(_pack(table), row_group_size=len(table))
                written.append(window)
                counts.update(table["type"])
        header = {
            "format_version": FORMAT_VERSION,
            "fingerprint": fingerprint,
            "grid_origin_um": grid_origin_um,
            "tells_tumour": tells_tumour,
            "windows": written,
            "counts": counts,
        }
        writer.add_key_value_metadata({_KEY: json.dumps(header)})
    return dict(counts)


class NucleiFile:
    """Reads a window or a box at a time. Where the network could not tell, epithelial nuclei in `tumour` are tumour."""

    def __init__(self, path: Path, tumour: Region | None = None) -> None:
        with _refusing_damage(path):
            self._metadata = pq.read_metadata(path)
            header = json.loads((self._metadata.metadata or {})[_KEY])
        if header["format_version"] != FORMAT_VERSION:
            raise InputError(f"{path} was written by another version of Hepascope. Extract the nuclei again.")
        self.path = path
        self.grid_origin_um: tuple[float, float] = tuple(header["grid_origin_um"])
        self.tells_tumour: bool = header["tells_tumour"]
        self.counts: dict[str, int] = header["counts"]
        self._groups = {(column, row): group for group, (column, row) in enumerate(header["windows"])}
        self._tumour = None if self.tells_tumour else tumour

    @property
    def windows(self) -> list[Window]:
        """Those that hold a nucleus, row by row."""
        return list(self._groups)

    def read(self, box: Box | None = None, *, outlines: bool = False) -> pd.DataFrame:
        """The nuclei whose centres are in `box`, or all. An `outline` is (corners, 2), in the centres' microns."""
        windows = self.windows if box is None else windows_under(box.grown(SEAM_UM), self.grid_origin_um)
        groups = [self._groups[window] for window in windows if window in self._groups]
        columns = _SCHEMA.names if outlines else _SCHEMA.names[:-1]
        with _refusing_damage(self.path), pq.ParquetFile(self.path, metadata=self._metadata) as file:
            stored = file.read_row_groups(groups, columns, use_threads=False)
        if box is not None:
            stored = stored.filter(box.holds(_centres(stored)))
        return self._unpack(stored)

    def _unpack(self, stored: pa.Table) -> pd.DataFrame:
        xy_um = _centres(stored)
        types = pc.index_in(stored["type"], pa.array(TYPES)).to_numpy()
        if self._tumour is not None:
            is_tumour = (types == TYPES.index("epithelial")) & self._tumour.holds(xy_um)
            types = np.where(is_tumour, TYPES.index("tumour"), types)
        measures = {name: stored[name].to_numpy().astype(np.float32) for name in MEASURES}
        table = pd.DataFrame({"x_um": xy_um[:, 0], "y_um": xy_um[:, 1], "type": type_column(types), **measures})
        if "outline" in stored.column_names:
            pairs = zip(stored["outline"].to_numpy(), xy_um, strict=True)
            table["outline"] = pd.Series(
                [xy + steps.reshape(-1, 2) * OUTLINE_UNIT_UM for steps, xy in pairs], dtype=object
            )
        return table


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError, ValueError, KeyError:
        raise InputError(f"{path} is missing, damaged or not a file of nuclei. Extract the nuclei again.") from None


def _centres(stored: pa.Table) -> np.ndarray:
    return np.column_stack([stored["x_um"].to_numpy(), stored["y_um"].to_numpy()])


def _pack(table: pd.DataFrame) -> pa.Table:
    xy_um = table[["x_um", "y_um"]].to_numpy(np.float32)
    pairs = zip(table["outline"], xy_um, strict=True)
    steps = [((outline - xy) / OUTLINE_UNIT_UM).round().astype(np.int16).ravel() for outline, xy in pairs]
    measures = table[list(MEASURES)].to_numpy().clip(max=np.finfo(np.float16).max).astype(np.float16)
    return pa.table([*xy_um.T, table["type"].tolist(), *measures.T, steps], schema=_SCHEMA)
