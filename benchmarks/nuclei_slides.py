"""The whole nuclei stage on the two real liver slides: its speed against HoVer-Net's, its steadiness, and overlays."""

import argparse
import os
import resource
import tempfile
import time
import timeit
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile
import torch
from scipy.spatial import KDTree

from hepascope.nuclei import hovernet
from hepascope.nuclei.instances import Segmenter
from hepascope.nuclei.segment import load_segmenter
from hepascope.nuclei.slide import segment_slide
from hepascope.nuclei.storage import NucleiFile
from hepascope.nuclei.windows import Box, Region
from hepascope.runtime.inference import Engine
from hepascope.slides.slide import open_slide
from hepascope.slides.survey import survey_slide

LIVER = Path(os.environ.get("HEPASCOPE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")) / "liver"
SLIDES = [LIVER / "drug-injury-20x.tiff", LIVER / "steatosis-40x.tiff"]
COLOURS = {"epithelial": (255, 255, 0), "inflammatory": (0, 255, 0), "stromal": (0, 200, 255), "dead": (0, 0, 0)}
FIELD_UM = 140
BAND_UM = 512  # The training recipe takes unlabelled tiles from the even bands.


def run(path: Path, segmenter: Segmenter, out: Path, grid_origin_um: tuple[float, float] = (0, 0)) -> float:
    """From opening the slide to the stored file. Returns the tissue's area in mm²."""
    with open_slide(path) as slide:
        survey = survey_slide(slide)
        segment_slide(slide, survey, segmenter, out, "", grid_origin_um=grid_origin_um)
    return survey.tissue_mm2


def speed(segmenter: Segmenter, out: Path) -> None:
    with open_slide(SLIDES[1]) as slide:  # Loads the compiled measurements.
        segment_slide(slide, Region(np.ones((1, 1), bool), 200, (1000, 1300)), segmenter, out / "warm-up.parquet", "")
    rates = []
    for path in SLIDES:
        started, stored = time.perf_counter(), out / f"{path.stem}.parquet"
        area_mm2 = run(path, segmenter, stored)
        rates.append((time.perf_counter() - started) / area_mm2)
        count = sum(NucleiFile(stored).counts.values())
        size = stored.stat().st_size / count
        print(f"{path.name}: {area_mm2:.1f} mm², {count} nuclei, {rates[-1]:.2f} s/mm², {size:.0f} bytes per nucleus")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2:.2f} GiB")

    network = hovernet.HoverNet().eval()  # Random weights take as long as trained ones.
    tile = np.random.default_rng(0).integers(0, 256, (1, hovernet.INPUT_PX, hovernet.INPUT_PX, 3), np.uint8)
    engine, pixels = Engine(network, torch.device("cpu")), torch.tensor(tile).permute(0, 3, 1, 2).float()
    for way, forward in {"in float32": lambda: network(pixels), "in our engine": lambda: engine(tile)}.items():
        with torch.inference_mode():
            seconds = min(timeit.repeat(forward, number=1, repeat=4))
        rate = seconds / (hovernet.OUTPUT_PX * hovernet.HoverNetSegmenter.mpp / 1000) ** 2
        ratios = " and ".join(f"{rate / own:.0f}" for own in rates)
        print(f"HoVer-Net's forward pass {way}, best of 4: {rate:.0f} s/mm², {ratios} times ours")


def steadiness(segmenter: Segmenter, out: Path) -> None:
    with open_slide(SLIDES[1]) as slide:
        mpp = 2 * slide.mpp
        halved = slide.read(0, 0, (slide.dimensions[0] // 2, slide.dimensions[1] // 2), mpp)
    jpeg = {"tile": (256, 256), "compression": "jpeg", "compressionargs": {"level": 80}}
    tifffile.imwrite(out / "20x.tiff", halved, resolution=(1e4 / mpp,) * 2, resolutionunit="CENTIMETER", **jpeg)
    tables = {}
    cases = {
        "40x": (SLIDES[1], (0, 0)),
        "shifted grid": (SLIDES[1], (281, 187)),
        "20x copy": (out / "20x.tiff", (0, 0)),
    }
    for name, (path, grid_origin_um) in cases.items():
        run(path, segmenter, out / f"{name}.parquet", grid_origin_um)
        table = tables[name] = NucleiFile(out / f"{name}.parquet").read()
        first = tables["40x"]
        distance_um, nearest = KDTree(table[["x_um", "y_um"]]).query(first[["x_um", "y_um"]])
        paired = distance_um < 2
        same_type = (table["type"].to_numpy()[nearest] == first["type"].to_numpy())[paired].mean()
        print(
            f"{name}: {len(table)} nuclei ({len(table) / len(first) - 1:+.2%}), mean area "
            f"{table['area_um2'].mean():.2f} µm², {paired.mean():.2%} found again, {same_type:.2%} of those typed alike"
        )


def overlays(segmenter: Segmenter, out: Path) -> None:
    """Three random fields of each slide, from the bands that training did not see."""
    rng, rows = np.random.default_rng(0), []
    for path in SLIDES:
        with open_slide(path) as slide:
            corners_um = rng.uniform(0, np.multiply(slide.dimensions, slide.mpp), (5000, 2))
            unseen = (corners_um[:, 1] - BAND_UM) % (2 * BAND_UM) < BAND_UM - FIELD_UM
            fields = []
            for corner_um in corners_um[unseen & (survey_slide(slide).tissue_in(corners_um, FIELD_UM) > 0.9)][:3]:
                field = Region(np.ones((1, 1), bool), FIELD_UM, tuple(corner_um))
                segment_slide(slide, field, segmenter, out / "field.parquet", "")
                nuclei = NucleiFile(out / "field.parquet").read(Box(*corner_um, *corner_um + FIELD_UM), outlines=True)
                fields.append(outlined(slide.read(*corner_um, 4 * FIELD_UM, 0.25), nuclei, corner_um))
        rows.append(np.hstack(fields))
    cv2.imwrite(out / "overlays.png", np.vstack(rows)[..., ::-1])


def outlined(rgb: np.ndarray, nuclei: pd.DataFrame, corner_um: np.ndarray) -> np.ndarray:
    for corners_um, kind in zip(nuclei["outline"], nuclei["type"], strict=True):
        corners_px = (corners_um - corner_um) / 0.25 - 0.5
        cv2.polylines(rgb, [(16 * corners_px).astype(np.int32)], True, COLOURS[kind], 1, cv2.LINE_AA, shift=4)
    return rgb


if __name__ == "__main__":
    checks = {check.__name__: check for check in (speed, steadiness, overlays)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("--network", default="compact")
    parser.add_argument("--out", type=Path, help="a folder in which to keep the files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        checks[arguments.check](load_segmenter(arguments.network, "cpu"), arguments.out or Path(scratch))
