"""Time each command and Python function, beside the peers, and write the table for docs/speed.md.

    python -m venv PEERS && PEERS/bin/pip install tiatoolbox
    PEERS/bin/pip install lazyslide transformers    # second, since their pins conflict
    python benchmarks/speed.py --peers PEERS/bin/python [--out TABLE.md] [PART ...]

It takes about 40 minutes on two cores, which must be otherwise idle. Times are by the clock, from a command's start to
its end. Only the first extraction compiles the encoder; that is timed on its own.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measuring import CDR, DATA, LIVER_20X, LIVER_40X, hepascope, megabytes, mosaic, seconds_of, timed

import hepascope as hs
from hepascope.features.encoders import pin_encoder
from hepascope.features.networks import load_network, tile_engine
from hepascope.runtime.cores import MOST_THREADS
from hepascope.runtime.inference import Engine, Run, side_by_side
from hepascope.settings import TileSettings
from hepascope.slides.stain import fit_slide_stain, normalise_stain
from hepascope.slides.survey import survey_slide
from hepascope.slides.tiling import tile_grid

HERE = Path(__file__).parent
ENCODER = ("--encoder", "dinov2-small")
SKIN = DATA / "formats/CMU-1-Small-Region.svs"

Rows = Iterator[tuple[str, str]]  # what was done, and what was measured


def extraction(work: Path, peers: Path) -> Rows:
    os.environ["XDG_CACHE_HOME"], hub = str(work / "cache"), Path.home() / ".cache/huggingface"
    os.environ.setdefault("HF_HOME", str(hub))
    first, second = (hepascope("extract", SKIN, "--out", work / name, *ENCODER).seconds for name in "ab")
    yield "Compiling the encoder, once for a machine", f"{first - second:.0f} s"
    for slide in (LIVER_20X, LIVER_40X, SKIN, mosaic(work / "mosaic-8mm2-40x.tiff", 8)):
        ours = hepascope("extract", slide, "--out", (out := work / slide.stem), *ENCODER)
        theirs = timed(peers, HERE / "peers.py", "lazyslide", slide, out)
        tiles, their_tiles = pd.read_csv(out / "slides.csv")["tiles"][0], float(theirs.printed.split()[-1])
        rate, their_rate = tiles / ours.seconds, their_tiles / theirs.seconds
        yield (
            f"`extract`, {slide.name}",
            f"{tiles} tiles in {ours.seconds:.1f} s; LazySlide {their_tiles:.0f} in {theirs.seconds:.1f} s; "
            f"**{rate / their_rate:.1f}x** its tiles a second",
        )


def encoder(work: Path, peers: Path) -> Rows:
    """How near a whole extraction comes to the encoder alone, on tiles that are already in memory."""
    pinned, cpu = pin_encoder("dinov2-small"), torch.device("cpu")
    with hs.open_slide(LIVER_20X) as slide:
        xy_um = tile_grid(slide, survey_slide(slide), TileSettings())[:256] * slide.mpp
        batches = np.split(np.array([slide.read(x, y, 224, 0.5) for x, y in xy_um]), 16)

    def rate(engine: Run, threads: int) -> float:
        engine(batches[0])
        return len(xy_um) / seconds_of(lambda: [each.result() for each in side_by_side(engine, batches, threads)])

    compiled, eager = tile_engine(pinned, None, cpu, 224), Engine(load_network(pinned, None), cpu)
    rates = {"OpenVINO": rate(compiled, MOST_THREADS), "PyTorch": max(rate(eager, 1), rate(eager, MOST_THREADS))}
    yield "The encoder alone", ", ".join(f"{name} {own:.1f} tiles/s" for name, own in rates.items())
    for path in (LIVER_20X, LIVER_40X, mosaic(work / "mosaic-8mm2-40x.tiff", 8)):
        seconds = hepascope("extract", path, "--out", (out := work / path.stem), *ENCODER).seconds
        ours = pd.read_csv(out / "slides.csv")["tiles"][0] / seconds
        yield f"`extract`, {path.name}", f"{ours:.1f} tiles/s, **{ours / max(rates.values()):.0%}** of the faster"


def reading(work: Path, peers: Path) -> Rows:
    import slide_reading

    for slide in (LIVER_40X, mosaic(work / "mosaic-4mm2-40x.tiff", 4)):
        theirs, ours, judged = slide_reading.rates(slide)
        yield (
            f"Reading {slide.name} as 20x tiles",
            f"OpenSlide with Pillow {theirs:.0f} tiles/s; ours on one thread {ours:.0f}, **{ours / theirs:.1f}x**; "
            f"on all, with blur and fold checks, {judged:.0f}, **{judged / theirs:.1f}x**",
        )


def vahadane(work: Path, peers: Path) -> Rows:
    for path in (LIVER_20X, mosaic(work / "mosaic-16mm2-40x.tiff", 16)):
        with hs.open_slide(path) as slide:
            xy_level0 = tile_grid(slide, survey_slide(slide), TileSettings())
            tiles = np.array([slide.read(x, y, 224, 0.5) for x, y in xy_level0 * slide.mpp])
            np.save(work / "tiles.npy", tiles[:: len(tiles) // 100])
            seconds = seconds_of(lambda: normalise_stain(tiles, fit_slide_stain(slide, xy_level0, TileSettings())))  # noqa: B023
        theirs = float(timed(peers, HERE / "peers.py", "vahadane", work / "tiles.npy").printed.split()[-1])
        ours = len(tiles) / seconds
        yield (
            f"Vahadane over {path.name}, with the slide's fit",
            f"{ours:.0f} tiles/s; TIAToolbox {theirs:.0f}; **{ours / theirs:.0f}x**",
        )


def training(work: Path, peers: Path) -> Rows:
    last_line = timed(sys.executable, HERE / "abmil_speed.py", DATA / "bags/lihc", CDR).printed.splitlines()[-1]
    yield "Cross-validating `abmil` on LIHC, against a plain loop", last_line


def commands(work: Path, peers: Path) -> Rows:
    yield "`--help`", f"{min(hepascope('--help').seconds for _ in range(3)):.2f} s"
    bags, study = DATA / "bags/lihc", work / "lihc"
    cohort = (bags, "--clinical", CDR, "--task", "survival")
    yield "`check`, LIHC's 375 feature files", f"{hepascope('check', *cohort).seconds:.1f} s"
    for what in ("`run`, LIHC, default models and site checks", "The same again, with nothing changed"):
        yield what, f"{hepascope('run', *cohort, '--out', study).seconds:.1f} s"
    for what, new in (("one slide", next(DATA.glob("bags/chol/*"))), ("500 slides", DATA / "bags/kirc")):
        seconds = hepascope("predict", study, new, "--out", work / what).seconds
        in_python = seconds_of(lambda: hs.predict(study, new, out=work / f"{what} again"))  # noqa: B023
        yield f"`predict`, features of {what}", f"{seconds:.1f} s; `hs.predict` {in_python:.1f} s"
    yield "`export --format bundle`", f"{hepascope('export', study, '--out', work / 'bundle').seconds:.1f} s"
    liver = ("extract", DATA / "liver", "--out", work / "liver", *ENCODER)
    hepascope(*liver, "--steps", "tissue")
    yield "`extract` of both liver slides, with nothing changed", f"{hepascope(*liver).seconds:.1f} s"
    yield (
        "`teach --patterns 8`, both liver slides",
        f"{hepascope('teach', work / 'liver', '--patterns', 8).seconds:.1f} s",
    )


def functions(work: Path, peers: Path) -> Rows:
    yield (
        "`hs.open_slide`",
        f"{1000 * min(seconds_of(lambda: hs.open_slide(LIVER_20X).close()) for _ in range(3)):.0f} ms",
    )
    with hs.open_slide(mosaic(work / "mosaic-6mm2-40x.tiff", 6)) as slide:
        for side_px in (512, 4096):
            rgb = slide.read(600, 600, side_px, 0.5)
            works = {
                "slide.read": lambda: slide.read(600, 600, side_px, 0.5),  # noqa: B023
                "hs.tissue_mask": lambda: hs.tissue_mask(rgb, 0.5),  # noqa: B023
                "hs.segment_nuclei": lambda: hs.segment_nuclei(rgb, 0.5),  # noqa: B023
            }
            for name, each in works.items():
                yield f"`{name}`, {side_px} px at 0.5 µm/px", f"{min(seconds_of(each) for _ in range(2)):.3f} s"


def resection(work: Path, peers: Path) -> Rows:
    """Each step is a command of its own, so its start counts too."""
    totals = {}
    for tissue_mm2 in (20, 200):
        slide, out = mosaic(work / f"mosaic-{tissue_mm2}mm2.tiff", tissue_mm2), work / f"{tissue_mm2}mm2"
        steps = ("tiles", "tissue", "views", "nuclei")
        plan = json.loads(hepascope("check", slide, *ENCODER, "--steps", ",".join(steps), "--json").printed)
        runs = {step: hepascope("extract", slide, "--out", out, *ENCODER, "--steps", step) for step in steps}
        totals[tissue_mm2] = sum(run.seconds for run in runs.values())
        counts = pd.read_csv(out / "slides.csv").iloc[0]
        each = ", ".join(f"{step} {run.seconds:.0f} s" for step, run in runs.items())
        yield (
            f"All steps on {tissue_mm2} mm² at 40x ({counts['tiles']:,} tiles, {counts['nuclei']:,} nuclei)",
            f"**{totals[tissue_mm2] / 60:.1f} min** ({each}); "
            f"{max(run.peak_gb for run in runs.values()):.1f} GB of memory; {megabytes(out):.0f} MB of disk. "
            f"`check` said {plan['extraction_seconds'] / 60:.1f} min and {plan['extraction_megabytes']:.0f} MB",
        )
        slide.unlink()
    yield "Ten times the tissue", f"{totals[200] / totals[20]:.1f} times the time"


def huge(work: Path, peers: Path) -> Rows:
    slide = mosaic(work / "huge.tiff", 20, side_px=100_000)
    run = hepascope("extract", slide, "--out", work / "huge", *ENCODER)
    yield (
        "`extract`, 100,000 × 100,000 px without a pyramid, 20 mm² of tissue",
        f"{run.seconds:.0f} s, {run.peak_gb:.2f} GB",
    )


PARTS = {
    part.__name__: part
    for part in (extraction, encoder, reading, vahadane, training, commands, functions, resection, huge)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default all)")
    parser.add_argument("--peers", type=Path, help="the Python that has LazySlide and TIAToolbox")
    parser.add_argument("--out", type=argparse.FileType("w", encoding="utf-8"), default=sys.stdout)
    given = parser.parse_args()
    print("| Work | Measured |\n|---|---|", file=given.out)
    for name in given.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            for what, measured in PARTS[name](Path(folder), given.peers):
                print(f"| {what} | {measured} |", file=given.out, flush=True)
