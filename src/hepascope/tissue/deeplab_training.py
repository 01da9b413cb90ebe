"""Fitting a small DeepLabv3 to outlined tumour.

The ImageNet backbone stays frozen. Each window then passes through it once, so training needs no GPU, and the few
slides that anyone outlines cannot bend it to their own stains.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional
from torchvision.models.segmentation.deeplabv3 import DeepLabV3

from hepascope.errors import InputError
from hepascope.runtime.training import Schedule, train_network
from hepascope.runtime.weights import hub_file, load_tensors
from hepascope.slides.slide import Slide
from hepascope.slides.survey import survey_slide
from hepascope.slides.windows import WINDOW_UM
from hepascope.tissue.deeplab import BACKBONE, SmallBackbone, TumourNetwork, read_windows, small_head, tissue_windows
from hepascope.tissue.tumour import CELL_UM, CELLS_PER_WINDOW, outlined_tumour

SCHEDULE = Schedule(max_epochs=10, patience=10, learning_rate=2e-3, decay="cosine")

_STEPS_PER_EPOCH = (8, 64)  # one pass over the windows, within these limits
_BATCH_WINDOWS = 8
_MOST_WINDOWS, _MOST_PER_SLIDE = 3000, 200  # a window's features take 0.26 MB
_VALIDATION_WINDOWS = 32
_MAX_FOLDS = 3
_STAIN_SPREAD = 0.25


class TumourTeacher:
    """`add` each of `slides` slides, and then `fit`. All tissue that is not outlined as tumour counts as other."""

    def __init__(self, backbone: Path | None, slides: int, device: torch.device, seed: int) -> None:
        self._backbone = _pretrained(backbone).eval().to(device)
        self._device, self._seed, self._random = device, seed, np.random.default_rng(seed)
        self._per_slide = int(np.clip(_MOST_WINDOWS // slides, 2, _MOST_PER_SLIDE))
        self._slides: list[tuple[str, str]] = []
        self._slide_of: list[int] = []
        self._features: list[torch.Tensor] = []  # each (2, 256, 16, 16): as scanned, and in another stain
        self._cells: list[torch.Tensor] = []  # each (2, 16, 16): whether a cell is tumour, and its share of tissue

    def add(self, slide: Slide, annotations: Path, name: str, patient: str) -> None:
        survey, tumour = survey_slide(slide), outlined_tumour(annotations, slide)
        xy_um = tissue_windows(survey)
        has_tumour = tumour.share_in(xy_um, WINDOW_UM) > 0
        # Up to half of the sample has tumour, however small a part of the slide that is.
        groups = (self._random.permutation(xy_um[has_tumour == kind]) for kind in (True, False))
        sample = np.concatenate([group[: self._per_slide // 2] for group in groups])
        steps = np.arange(CELLS_PER_WINDOW) * CELL_UM
        offsets_um = np.stack(np.meshgrid(steps, steps), axis=-1)
        for corners_um, pixels in read_windows(slide, sample):
            cells_um = (corners_um[:, None, None] + offsets_um).reshape(-1, 2)
            cells = np.stack([tumour.holds(cells_um + CELL_UM / 2), survey.tissue_in(cells_um, CELL_UM)])
            cells = cells.reshape(2, -1, CELLS_PER_WINDOW, CELLS_PER_WINDOW).swapaxes(0, 1)
            self._cells += torch.tensor(cells, dtype=torch.float32)
            self._features += self._encoded(pixels)
            self._slide_of += [len(self._slides)] * len(pixels)
        self._slides.append((name, patient))

    def fit(self, on_share: Callable[[float], None]) -> tuple[TumourNetwork, pd.DataFrame]:
        """The network of all slides, and a row for each: its sampled windows, and how a network that was fitted
        without its patient agrees with its outlines. A score is missing where there is nothing to score."""
        slide_of = np.array(self._slide_of)
        if not self._has_both(everything := np.arange(len(slide_of))):
            raise InputError(
                "A network needs both tumour and other tissue, and these outlines leave one of them out. Check that "
                "they are in full-resolution pixels, or outline more slides."
            )
        table = pd.DataFrame(self._slides, columns=["slide", "patient"]).assign(windows=np.bincount(slide_of))
        fold_of = pd.factorize(table["patient"], sort=True)[0][slide_of] % _MAX_FOLDS
        folds = [fold for fold in np.unique(fold_of) if self._has_both(everything[fold_of != fold])]

        def on_epoch() -> None:
            on_share(1 / (SCHEDULE.max_epochs * (len(folds) + 1)))

        areas = np.zeros((len(table), 2, 2))  # by slide, outlined as tumour, and found as tumour
        for fold in folds:
            head = self._fit_head(everything[fold_of != fold], on_epoch)
            for window in everything[fold_of == fold]:
                with torch.no_grad():
                    found = head(self._features[window][:1].to(self._device).float())[0, 0].cpu() > 0
                outlined, tissue = self._cells[window].numpy()
                np.add.at(areas[slide_of[window]], (outlined.astype(int), found.numpy().astype(int)), tissue)
        (rightly_out, wrongly_in), (missed, hit) = (map(pd.Series, row) for row in areas.transpose(1, 2, 0))
        table["dice"] = 2 * hit / (2 * hit + missed + wrongly_in)
        table["sensitivity"] = hit / (hit + missed)
        table["specificity"] = rightly_out / (rightly_out + wrongly_in)

        network = DeepLabV3(self._backbone, self._fit_head(everything, on_epoch))
        return TumourNetwork({key: value.cpu().contiguous() for key, value in network.state_dict().items()}), table

    @torch.no_grad()
    def _encoded(self, pixels: np.ndarray) -> torch.Tensor:
        images = torch.tensor(pixels, device=self._device).permute(0, 3, 1, 2) / 255
        # A power of the transmitted light scales each channel's optical density, as a stronger stain would.
        shared, own = (self._random.normal(0, _STAIN_SPREAD, (len(images), width, 1, 1)) for width in (1, 3))
        restained = images ** torch.tensor(np.exp(shared + own / 2), dtype=torch.float32, device=self._device)
        return torch.stack([self._backbone(each)["out"] for each in (images, restained)], dim=1).half().cpu()

    def _areas(self, windows: np.ndarray) -> tuple[float, float]:
        """Of tumour, and of other tissue, in cells."""
        outlined, tissue = torch.stack([self._cells[window] for window in windows]).unbind(1)
        return float((outlined * tissue).sum()), float(((1 - outlined) * tissue).sum())

    def _has_both(self, windows: np.ndarray) -> bool:
        return len(windows) > 0 and min(self._areas(windows)) >= 1

    def _fit_head(self, windows: np.ndarray, on_epoch: Callable[[], None]) -> nn.Module:
        torch.manual_seed(self._seed)
        head, random = small_head().to(self._device), np.random.default_rng(self._seed)
        # The schedule is short and fixed. This sample of the training windows only guards against a bad last epoch.
        checked = random.permutation(windows)[:_VALIDATION_WINDOWS]

        def loss(batch: np.ndarray, stains: np.ndarray) -> torch.Tensor:
            features = torch.stack([self._features[window][stain] for window, stain in zip(batch, stains, strict=True)])
            outlined, tissue = torch.stack([self._cells[window] for window in batch]).to(self._device).unbind(1)
            scores = head(features.to(self._device).float())[:, 0]
            return functional.binary_cross_entropy_with_logits(scores, outlined, weight=tissue)

        def epoch_losses() -> Iterator[torch.Tensor]:
            for _ in range(np.clip(len(windows) // _BATCH_WINDOWS, *_STEPS_PER_EPOCH)):
                yield loss(random.choice(windows, _BATCH_WINDOWS), random.integers(2, size=_BATCH_WINDOWS))
            on_epoch()

        train_network(head, epoch_losses, lambda: loss(checked, np.zeros_like(checked)), SCHEDULE)
        return head.eval()


def _pretrained(weights: Path | None) -> nn.Module:
    weights = weights or hub_file(BACKBONE.hub_id, BACKBONE.files[0], "--deeplab-backbone FILE")
    backbone = SmallBackbone()
    try:
        if not backbone.load_state_dict(load_tensors(weights), strict=False).missing_keys:
            return backbone
    except RuntimeError, TypeError:
        pass
    raise InputError(f"{weights} does not hold a ResNet-18. Give {BACKBONE.files[0]} of {BACKBONE.hub_id}.")
