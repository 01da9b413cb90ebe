"""Time extraction and training on a CUDA GPU, and compare its features with a CPU's float32.

python benchmarks/gpu.py [--encoder-folder DINOV2-SMALL] [PART ...]
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import torch
from measuring import CDR, DATA, LIVER_40X, hepascope, mosaic

import hepascope as hs
from hepascope.features.encoders import pin_encoder
from hepascope.features.networks import load_network


def encoder(folder: Path | None) -> list[object]:
    return ["--device", "cuda", "--encoder", "dinov2-small", *(["--encoder-folder", folder] if folder else [])]


def precision(work: Path, folder: Path | None) -> Iterator[str]:
    run = hepascope("extract", LIVER_40X, "--out", work, *encoder(folder))
    with h5py.File(next(work.glob("features/tiles/*.h5"))) as file, hs.open_slide(LIVER_40X) as slide:
        stored = torch.tensor(file["features"][:]).float()
        tiles = np.array([slide.read(x, y, 224, 0.5) for x, y in file["coords"][:] * slide.mpp])
    with torch.inference_mode():
        exact = load_network(pin_encoder("dinov2-small", folder), folder).eval()(
            torch.tensor(tiles).permute(0, 3, 1, 2).float()
        )
    cosine = torch.cosine_similarity(stored, exact).min()
    yield f"The 40x liver: {len(tiles)} tiles in {run.seconds:.1f} s; least cosine to float32 {cosine:.6f}"


def extraction(work: Path, folder: Path | None) -> Iterator[str]:
    for count, tissue_mm2 in ((1, 200), (8, 100)):
        (slides := work / f"{count}-slides").mkdir()
        for number in range(count):
            mosaic(slides / f"{number}.tiff", tissue_mm2 + 2 * number)
        out = work / f"{count}-study"
        for step in ("tiles", "tissue", "views", "nuclei"):
            run = hepascope("extract", slides, "--out", out, "--steps", step, *encoder(folder))
            remarks = [line.strip() for line in run.printed.splitlines() if "Summed" in line]
            yield f"{count} × {tissue_mm2} mm², {step}: {run.seconds:.0f} s, {run.peak_gb:.1f} GB {' '.join(remarks)}"
        yield str(pd.read_csv(out / "slides.csv")[["tiles", "nuclei"]].sum().to_dict())


def training(work: Path, folder: Path | None) -> Iterator[str]:
    cohort = (DATA / "bags/lihc", "--clinical", CDR, "--task", "survival")
    for device in ("cuda", "cpu"):
        run = hepascope("run", *cohort, "--out", work / device, "--device", device)
        score = pd.read_json(work / device / "metrics.json", typ="series")["models"]["abmil"]["c_index"]["mean"]
        yield f"LIHC, default models, on {device}: {run.seconds:.0f} s; abmil's C-index {score:.3f}"


PARTS = {part.__name__: part for part in (precision, extraction, training)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default all)")
    parser.add_argument("--encoder-folder", type=Path)
    given = parser.parse_args()
    for name in given.parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            for line in PARTS[name](Path(scratch), given.encoder_folder):
                print(line, flush=True)
