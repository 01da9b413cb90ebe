"""Train the compact network. Each step has its own seed, so a run resumed from its checkpoint goes on unchanged."""

import argparse
import pickle
import time
from pathlib import Path

import cv2
import datasets
import numpy as np
import safetensors.torch
import timm
import torch
from augment import crop
from datasets import Labelled
from optimiser import Muon
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from hepascope.nuclei.compact import TYPE_STRIDE_PX, CompactNet, Conv
from hepascope.store.atomic import replacing

SEED = 0
LEARNING_RATE = 2e-3
WARM_UP_STEPS = 100
SAVE_EVERY_STEPS = 200
TYPE_WEIGHTS = torch.tensor([1.0, 1.3, 1.1, 2.0])


def from_imagenet() -> CompactNet:
    network = CompactNet()
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True)
    pairs = [(network.stem, resnet.conv1, resnet.bn1), (network.down8.shortcut, *resnet.layer2[0].downsample)]
    for ours, theirs in zip([*network.down4[1:], network.down8], [*resnet.layer1, resnet.layer2[0]], strict=True):
        pairs += [(ours.first, theirs.conv1, theirs.bn1), (ours.second, theirs.conv2, theirs.bn2)]
    for layer, convolution, normalisation in pairs:
        # Normalisation cancels a kernel's scale, which therefore only sets how fast the kernel is retrained.
        layer[0].weight.data = convolution.weight.data * 0.1 / convolution.weight.data.std()
        layer[1].load_state_dict(normalisation.state_dict())
    return network.to(memory_format=torch.channels_last)


def batch(sources: list[list[Labelled]], step: int) -> tuple[torch.Tensor, torch.Tensor]:
    """One crop from each source. Images with more nuclei are drawn more often."""
    rng = np.random.default_rng([SEED, step])
    crops = []
    for images in sources:
        odds = np.sqrt([len(image.types) + 20 for image in images])
        crops.append(crop(images[rng.choice(len(images), p=odds / odds.sum())], rng))
    rgb, targets = (torch.from_numpy(np.stack(part)).permute(0, 3, 1, 2).float() for part in zip(*crops, strict=True))
    return rgb, targets


def losses(shape: torch.Tensor, types: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    logit, flow = shape.split([1, 2], dim=1)
    known, nucleus, flow_weight, weighted_flow, weighted_types = targets.split([1, 1, 1, 2, 4], dim=1)
    entropy = F.binary_cross_entropy_with_logits(logit, nucleus / known.clamp(min=1e-6), known)
    found = logit.sigmoid()
    dice = 1 - (2 * (found * nucleus).sum() + 1) / ((found * known).sum() + nucleus.sum() + 1)
    flow_error = flow_weight * (flow - weighted_flow / flow_weight.clamp(min=1e-6)) ** 2
    votes = F.avg_pool2d(weighted_types, TYPE_STRIDE_PX) * TYPE_WEIGHTS[:, None, None]
    type_entropy = -(votes * types.log_softmax(dim=1)).sum() / (votes.sum() + 50)
    return torch.stack([2 * entropy, dice, 2 * flow_error.sum() / (flow_weight.sum() + 1000), 0.5 * type_entropy])


def sources_of_a_batch(model_labels: Path | None) -> list[list[Labelled]]:
    consep, tnbc = datasets.consep("train"), datasets.tnbc("train")
    if model_labels is None:
        return 4 * [consep] + 2 * [tnbc] + 2 * [[datasets.spots(image) for image in datasets.brca("train")]]
    brca, liver = pickle.loads(model_labels.read_bytes())
    return 4 * [consep] + [tnbc] + 2 * [brca] + [tnbc + liver]


def train(run: Path, until: int, decay_from: int | None, model_labels: Path | None) -> None:
    torch.manual_seed(SEED)
    network = from_imagenet()
    average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.995), use_buffers=True)
    kernels = [module[0].weight for module in network.modules() if isinstance(module, Conv)]
    others = [parameter for parameter in network.parameters() if all(parameter is not kernel for kernel in kernels)]
    optimisers = [Muon(kernels, LEARNING_RATE, 0.1), torch.optim.AdamW(others, LEARNING_RATE, weight_decay=0.01)]
    parts = [network, average, *optimisers]
    checkpoint, done = run / "checkpoint.pt", 0
    if checkpoint.exists():
        done, states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    sources, history, started = sources_of_a_batch(model_labels), [], time.monotonic()
    for step in range(done + 1, until + 1):
        decay = 1 if decay_from is None else min(1, (until + 1 - step) / (until - decay_from))
        rgb, targets = batch(sources, step)
        terms = losses(*network.heads(rgb), targets)
        network.zero_grad()
        terms.sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(step / WARM_UP_STEPS, decay)
            optimiser.step()
        average.update_parameters(network)
        history.append(terms.detach())
        if step % 50 == 0:
            means = torch.stack(history[-50:]).mean(dim=0).numpy().round(3)
            print(f"step {step}: entropy, Dice, flow, type {means}, {time.monotonic() - started:.0f} s", flush=True)
        if step % SAVE_EVERY_STEPS == 0 or step == until:
            with replacing(checkpoint) as scratch:
                torch.save((step, [part.state_dict() for part in parts]), scratch)
            weights = {name: tensor.half().contiguous() for name, tensor in average.module.state_dict().items()}
            safetensors.torch.save_file(weights, run / f"step-{step}.safetensors")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="folder for the checkpoint and the averaged weights")
    parser.add_argument("--until", type=int, required=True, help="the last step")
    parser.add_argument("--decay-from", type=int, help="the step from which the learning rate falls to zero")
    parser.add_argument("--model-labels", type=Path, help="written by relabel.py")
    cv2.setNumThreads(1)
    torch.set_flush_denormal(True)
    train(**vars(parser.parse_args()))
