"""Random fields and the few image operations that the simulator shapes them with. Lengths are in pixels."""

import math

import cv2
import numpy as np

Field = np.ndarray  # (rows, columns), float32 unless it is a mask or a map of classes
Size = int | tuple[int, ...]  # a square's side, or rows and columns


def shape_of(size: Size) -> tuple[int, int]:
    rows, columns = np.broadcast_to(size, 2).tolist()
    return rows, columns


def mean_side(size: Size) -> float:
    """The side of a square of equal area."""
    return math.sqrt(math.prod(shape_of(size)))


def noise(rng: np.random.Generator, size: Size, scale: float) -> Field:
    """Smooth noise of unit variance, with blobs about `scale` across."""
    coarse = _white(rng, size, scale / 3)
    return _enlarged(blur(coarse, 1), size, scale / 3)


def clouds(rng: np.random.Generator, size: Size, scale: float) -> Field:
    """Noise with finer detail on top, whose contours look grown rather than drawn."""
    return 0.92 * noise(rng, size, scale) + 0.35 * noise(rng, size, scale / 3) + 0.15 * noise(rng, size, scale / 8)


def ripples(rng: np.random.Generator, size: Size, width: float) -> Field:
    """Noise of unit variance whose sign forms a maze of bands, each about `width` wide."""
    coarse = _white(rng, size, width / 4)
    return _enlarged(blur(coarse, 1.6) - blur(coarse, 2.2), size, width / 4)


def combed(field: Field, angle: Field, steps: tuple[float, ...]) -> Field:
    """`field` smeared along the local direction `angle`, at unit variance. Steps that double give an even smear."""
    x, y = grid(field.shape)
    along_x, along_y = np.cos(angle), np.sin(angle)
    for step in steps:
        ahead, behind = (
            cv2.remap(
                field,
                cv2.scaleAdd(along_x, reach, x),
                cv2.scaleAdd(along_y, reach, y),
                cv2.INTER_LINEAR,
                borderMode=cv2.BORDER_REFLECT,
            )
            for reach in (step, -step)
        )
        field = ahead + behind
    return field / field.std()


def scatter(rng: np.random.Generator, room: Field, spacing: float, fill: float) -> np.ndarray:
    """(N, 2) x and y of points in `room` that keep about `spacing` apart.

    `fill` points are tried for each `spacing`² of room: below 0.3 they fall almost at random, from 3 on they pack.
    """
    free = np.flatnonzero(room)
    tried = free[rng.integers(len(free), size=rng.poisson(fill * len(free) / spacing**2))]
    taken = np.zeros(room.shape, dtype=np.uint8)
    radius, kept = round(spacing), []
    for y, x in np.column_stack(np.divmod(tried, room.shape[1])).tolist():
        if not taken[y, x]:
            cv2.circle(taken, (x, y), radius, 1, cv2.FILLED)
            kept.append((x, y))
    return np.array(kept, dtype=np.intp).reshape(-1, 2)


def uphill(field: Field) -> Field:
    """The direction of steepest ascent in radians, from +x towards +y."""
    return cv2.phase(cv2.Sobel(field, cv2.CV_32F, 1, 0), cv2.Sobel(field, cv2.CV_32F, 0, 1))


def depth(mask: Field) -> Field:
    """Each pixel's distance to the nearest one outside `mask`."""
    return np.minimum(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5), 2 * max(mask.shape))


def borders(labels: Field) -> Field:
    """Lines one pixel wide, wherever `labels` changes."""
    changes = np.zeros(labels.shape, dtype=bool)
    changes[1:] = labels[1:] != labels[:-1]
    changes[:, 1:] |= labels[:, 1:] != labels[:, :-1]
    return changes


def blur(field: Field, sigma: float) -> Field:
    return cv2.GaussianBlur(field.astype(np.float32, copy=False), (0, 0), sigma)


def haze(field: Field, sigma: float) -> Field:
    """A wide blur, done on a coarse grid for speed."""
    rows, columns = field.shape
    coarse = cv2.resize(field.astype(np.float32, copy=False), (columns // 4, rows // 4), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(blur(coarse, sigma / 4), (columns, rows), interpolation=cv2.INTER_LINEAR)


def resized(field: Field, size: Size) -> Field:
    return cv2.resize(field, shape_of(size)[::-1], interpolation=cv2.INTER_CUBIC)


def grid(size: Size) -> tuple[Field, Field]:
    """The x and y of every pixel."""
    y, x = np.indices(shape_of(size), dtype=np.float32)
    return x, y


def _white(rng: np.random.Generator, size: Size, step: float) -> Field:
    points = [max(math.ceil(side / step), 16) for side in shape_of(size)]  # never so few that their variance wavers
    return rng.standard_normal(points, dtype=np.float32)


def _enlarged(coarse: Field, size: Size, step: float) -> Field:
    """`coarse` at unit variance, with its points `step` apart."""
    coarse = (coarse - coarse.mean()) / coarse.std()
    rows, columns = shape_of(size)
    down, across = math.ceil(rows / step), math.ceil(columns / step)
    whole = max(rows, round(down * step)), max(columns, round(across * step))
    return resized(coarse[:down, :across], whole)[:rows, :columns]
