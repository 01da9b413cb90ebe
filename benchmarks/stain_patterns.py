"""Do tissue patterns follow tissue or stain? Compare raw with normalised tiles, and plain k-means with our clustering.

    python benchmarks/stain_patterns.py liver CACHE [--encoder NAME]    # the two real liver biopsies
    python benchmarks/stain_patterns.py simulated CACHE                 # 48 simulated slides from three hospitals

CACHE is a folder for features and simulated slides. The liver slides are found through HEPASCOPE_TEST_DATA.
Each figure is the mean over five seeds, with twelve patterns.
"""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score

from hepascope.demo.cohort import draw_patients
from hepascope.demo.layout import Traits
from hepascope.demo.slide import simulate_slide
from hepascope.features.encoders import pin_encoder
from hepascope.features.networks import load_network
from hepascope.runtime.device import choose_device
from hepascope.runtime.inference import Engine
from hepascope.settings import TileSettings
from hepascope.slides.slide import open_slide
from hepascope.slides.stain import fit_slide_stain, normalise_stain
from hepascope.slides.survey import survey_slide
from hepascope.slides.tiling import Verdict, read_tiles, tile_grid
from hepascope.tissue.classes import CLASSES, EMPTY
from hepascope.tissue.patterns import at_edge, fit_patterns

TILES = TileSettings()
SAMPLE_TILES, PATTERNS, SEEDS = 300, 12, 5

# The clear cases among the sampled tiles, as column,row of the grid. Model-labelled, before any pattern was seen.
LIVER_LABELS = {
    "drug-injury-20x": {
        "hepatocytes": "7,48 8,47 9,43 9,48 10,45 11,45 12,40 12,44 13,76 14,72 15,42 15,73 16,72 17,69 18,35 18,40 "
        "20,71 21,66 22,64 22,67 23,31 24,35 24,67 25,29 25,62 26,59 26,62 26,64 26,65 27,32 27,33 "
        "28,62 32,58 33,55 36,17 36,51 36,54 38,17 38,47 39,48 41,48 41,50 42,49 43,46 43,48 45,38 "
        "45,46 47,40 49,40 50,36 51,34 51,36 53,30 55,27 57,28 57,32 62,25 65,22 68,13 69,13",
        "portal": "17,38 22,36 26,27 28,28 33,22 33,52 34,52 42,10 42,11 44,43 65,15 66,16 66,17 68,17",
    },
    "steatosis-40x": {
        "hepatocytes": "3,23 3,24 4,15 4,24 5,15 5,23 6,13 6,22 12,7 12,24 13,13 14,23 15,6 15,11 15,12 16,6 16,8 "
        "16,9 16,10 16,11 17,7 17,8 17,9 17,10 17,11 19,4 19,6 19,7 20,5 20,6 21,5 24,17 27,18 27,20",
        "fat": "1,8 1,9 1,24 3,10 3,15 4,17 6,15 7,17 8,0 8,14 8,24 9,0 9,1 9,11 9,13 10,0 10,1 10,2 10,10 "
        "11,11 11,12 14,9 15,23 16,21 18,20 18,21 19,11 19,20 19,21 20,20 21,9 21,10 21,19 21,23 22,9 "
        "23,5 23,8 23,20 25,4 25,18 26,19 28,20",
        "portal": "18,23 23,21 25,2 25,21 26,21",
    },
}


@dataclass(frozen=True)
class Sample:
    features: dict[str, np.ndarray]
    labels: list[str]  # "" where the tile is mixed or unclear
    stain: str


@cache
def engine(encoder: str) -> Engine:
    return Engine(load_network(pin_encoder(encoder), None), choose_device())


def encoded(path: Path, encoder: str, folder: Path) -> dict[str, np.ndarray]:
    """`raw` and `normalised` features of a seeded sample of the slide's good tiles, their `cells` and `is_edge`."""
    stored = folder / f"{path.stem}.{pin_encoder(encoder).name.replace('/', '-')}.npz"
    if not stored.exists():
        with open_slide(path) as slide:
            xy_level0 = tile_grid(slide, survey_slide(slide), TILES)
            batches = list(read_tiles(slide, xy_level0, TILES))
            good = np.flatnonzero(np.concatenate([batch.verdict for batch in batches]) == Verdict.OK)
            stain = fit_slide_stain(slide, xy_level0[good], TILES)
        rows = good[np.random.default_rng(0).permutation(len(good))[:SAMPLE_TILES]]
        parts = np.array_split(np.concatenate([batch.pixels for batch in batches])[rows], len(rows) // 8)
        np.savez(
            stored,
            raw=np.concatenate([engine(encoder)(part) for part in parts]),
            normalised=np.concatenate([engine(encoder)(normalise_stain(part, stain)) for part in parts]),
            cells=np.rint(xy_level0[rows] * slide.mpp / TILES.size_um).astype(int),
            is_edge=at_edge(xy_level0 * slide.mpp / TILES.size_um)[rows],
        )
    return dict(np.load(stored))


def liver(folder: Path, encoder: str) -> list[Sample]:
    samples = []
    for name, by_class in LIVER_LABELS.items():
        path = Path(os.environ.get("HEPASCOPE_TEST_DATA", "../shared/data")) / "liver" / f"{name}.tiff"
        features = encoded(path, encoder, folder)
        label_at = {cell: label for label, cells in by_class.items() for cell in cells.split()}
        samples.append(Sample(features, [label_at.get(f"{x},{y}", "") for x, y in features["cells"]], name))
    return samples


def simulated(folder: Path, encoder: str) -> list[Sample]:
    samples, side = [], round(TILES.size_um)
    for seed, row in enumerate(draw_patients(48, seed=1).to_dict("records")):
        path, traits = folder / f"{row['patient']}.tiff", Traits(**{key.name: row[key.name] for key in fields(Traits)})
        truth = simulate_slide(path, seed, subtype=row["label"], hospital=row["hospital"], traits=traits).classes
        features, labels = encoded(path, encoder, folder), []
        for x, y in features["cells"] * side:
            shares = np.bincount(truth[y : y + side, x : x + side].ravel()) / side**2
            labels.append(CLASSES[shares.argmax()].replace(EMPTY, "") if shares.max() > 0.6 else "")
        samples.append(Sample(features, labels, row["site"]))
    return samples


def plain_k_means(slides: list[np.ndarray], is_edge: np.ndarray, seed: int) -> np.ndarray:
    tiles = np.concatenate(slides)
    return KMeans(PATTERNS, n_init=4, random_state=seed).fit_predict((tiles - tiles.mean(axis=0)) / tiles.std(axis=0))


def hepascope(slides: list[np.ndarray], is_edge: np.ndarray, seed: int) -> np.ndarray:
    weight, bias = fit_patterns(slides, is_edge, PATTERNS, seed)
    return (np.concatenate(slides) @ weight + bias).argmax(axis=1)


def scores(samples: list[Sample], kind: str, cluster: Callable, seed: int) -> dict[str, float]:
    """Recall is after naming each pattern by the commonest label in it."""
    tiles = pd.concat([pd.DataFrame({"label": s.labels, "stain": s.stain}) for s in samples], ignore_index=True)
    tiles["is_edge"] = np.concatenate([sample.features["is_edge"] for sample in samples])
    tiles["pattern"] = cluster([sample.features[kind] for sample in samples], tiles["is_edge"].to_numpy(), seed)
    known = tiles[tiles["label"] != ""]
    recall = (known.groupby("pattern")["label"].transform(lambda x: x.mode()[0]) == known["label"]).groupby(
        known["label"]
    )
    commonest = known[known["label"] == known["label"].mode()[0]]
    return {
        "AMI with stain": adjusted_mutual_info_score(tiles["stain"], tiles["pattern"]),
        "shared by stains": pd.crosstab(commonest["stain"], commonest["pattern"], normalize="index").min().sum(),
        "edge patterns": (tiles.groupby("pattern")["is_edge"].mean() > 0.6).sum(),
        "mean recall": recall.mean().mean(),
        **recall.mean().to_dict(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", choices=["liver", "simulated"])
    parser.add_argument("cache", type=Path)
    parser.add_argument("--encoder")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    load, default_encoder = (liver, "dinov2-small") if options.slides == "liver" else (simulated, "stain-texture")
    cohort = load(options.cache, options.encoder or default_encoder)
    table = {
        (kind, cluster.__name__): pd.DataFrame([scores(cohort, kind, cluster, seed) for seed in range(SEEDS)]).mean()
        for kind in ("raw", "normalised")
        for cluster in (plain_k_means, hepascope)
    }
    print(pd.DataFrame(table).T.round(2).to_string())
