"""Patterns of tissue, found in a cohort's tile features without labels.

A tile is modelled as its pattern's centre, plus an offset that its whole slide shares (stain, scanner, fixation), plus
noise. Distances are shrunk along the directions that those offsets take. That is one fixed linear map for all slides:
centring each slide on its own mean would instead turn a slide of pure tumour into an average mix.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hepascope.errors import InputError
from hepascope.features.files import open_features
from hepascope.features.space import FeatureSpace
from hepascope.tissue.classes import PATTERNS
from hepascope.tissue.classifier import ClassifierCard, TissueClassifier, linear_classifier
from hepascope.tissue.maps import tile_geometry

MAX_TILES = 40_000
_COMPONENTS = 32
_OFFSET_WEIGHT = 8  # all tiles of a slide share its offset, so it misleads far more than noise of the same size
_ROUNDS, _STARTS, _BACKFITS = 4, 4, 10
_MIN_TILES_PER_PATTERN = 3
_EDGE_WEIGHT = 0.2  # half a tile of glass outweighs any difference between tissues, and edges would take most patterns


def find_patterns(features: Sequence[Path], count: int = len(PATTERNS), seed: int = 0) -> TissueClassifier:
    """Cluster an equal sample of each feature file's tiles. Patterns are numbered from the commonest down."""
    if not 2 <= count <= len(PATTERNS):
        raise InputError(f"Cannot find {count} tissue patterns. Give 2 to {len(PATTERNS)}.")
    samples, is_edge, space = _sample(features, seed)
    weight, bias = fit_patterns(samples, is_edge, count, seed)
    return linear_classifier(ClassifierCard(source="patterns", outputs=PATTERNS[:count], space=space), weight, bias)


def at_edge(xy_tiles: np.ndarray) -> np.ndarray:
    """Which of a slide's tiles lack one of their four neighbours, from their corners (N, 2) in tile widths."""
    x, y = (np.rint(xy_tiles - xy_tiles.min(axis=0)).astype(int) + 1).T
    grid = np.zeros((x.max() + 2, y.max() + 2), bool)
    grid[x, y] = True
    return ~(grid[x - 1, y] & grid[x + 1, y] & grid[x, y - 1] & grid[x, y + 1])


def fit_patterns(
    samples: Sequence[np.ndarray], is_edge: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """`weight` (width, count) and `bias` (count,) of the patterns' log-likelihoods, from each slide's tiles.

    `is_edge` has an entry for each tile of all samples.
    """
    from sklearn.cluster import KMeans

    within = np.concatenate([sample - sample.mean(axis=0) for sample in samples])
    if len(np.unique(within[:, :: -(-within.shape[1] // _COMPONENTS)], axis=0)) < _MIN_TILES_PER_PATTERN * count:
        raise InputError(
            f"{count} tissue patterns need {_MIN_TILES_PER_PATTERN * count} different tiles or more. Add slides."
        )
    basis = _main_directions(within)
    mean = np.mean([sample.mean(axis=0, dtype=float) for sample in samples], axis=0)
    points = np.concatenate([(sample - mean) @ basis for sample in samples])
    slides = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])

    weights = np.where(is_edge, _EDGE_WEIGHT, 1)
    model = KMeans(count, n_init=_STARTS, random_state=seed).fit(within @ basis, sample_weight=weights)
    for _ in range(_ROUNDS):
        metric = _metric(points, model.labels_, slides)
        model.fit(points @ metric, sample_weight=weights)
    centres = model.cluster_centers_[np.argsort(-np.bincount(model.labels_), kind="stable")]
    weight = basis @ metric @ centres.T
    return weight, -mean @ weight - np.square(centres).sum(axis=1) / 2


def _sample(paths: Sequence[Path], seed: int) -> tuple[list[np.ndarray], np.ndarray, FeatureSpace]:
    """Files are taken in the order of their names, so that the order in which they were listed changes nothing."""
    if not paths:
        raise InputError("No slide has tile features in which to find tissue patterns.")
    rng, each = np.random.default_rng(seed), max(1, MAX_TILES // len(paths))
    samples, edges, spaces = [], [], []
    for path in sorted(paths, key=lambda path: path.name):
        with open_features(path) as file:
            spaces.append(file.space)
            if difference := spaces[0].mismatch(file.space):
                raise InputError(f"{path.name} is unlike the other slides: {difference}. Use one encoder for all.")
            rows = np.sort(rng.permutation(len(file.features))[:each])
            samples.append(np.array(file.features[rows], np.float32))
            if not (len(rows) and np.isfinite(samples[-1]).all()):
                raise InputError(f"{path.name} holds no tiles, or NaN or infinite values. Extract its features again.")
            xy_level0, mpp, tile_um = tile_geometry(path, file)
        edges.append(at_edge(xy_level0 * mpp / tile_um)[rows])
    return samples, np.concatenate(edges), spaces[0]


def _main_directions(within: np.ndarray) -> np.ndarray:
    """(width, components): the principal axes of what varies inside slides, where stain is constant."""
    covariance = (within.T @ within).astype(float)
    spread = np.sqrt(np.diag(covariance))
    spread = np.where(spread > 1e-6 * spread.max(), spread, np.inf)
    _, directions = np.linalg.eigh(covariance / np.outer(spread, spread))
    return directions[:, -_COMPONENTS:] / spread[:, None]


def _metric(points: np.ndarray, patterns: np.ndarray, slides: np.ndarray) -> np.ndarray:
    """A map that shrinks the directions in which slides differ even where they show the same pattern."""

    def means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(groups, column) for column in values.T]) / np.bincount(groups)[:, None]

    offsets = np.zeros((slides[-1] + 1, points.shape[1]))
    for _ in range(_BACKFITS):
        centres = means(points - offsets[slides], patterns)[patterns]
        offsets = means(points - centres, slides)
    noise = np.var(points - centres - offsets[slides])
    # On a slide of one tissue, a wrong pattern looks just like an offset, and would shrink the tissue's own direction.
    variety = noise + means(np.square(centres - means(centres, slides)[slides]), slides).sum(axis=1)
    trust = np.minimum(variety / variety.mean(), 1) ** 2
    variances, directions = np.linalg.eigh((offsets.T * trust) @ offsets / trust.sum())
    return directions / np.sqrt(noise + _OFFSET_WEIGHT * variances.clip(min=0))
