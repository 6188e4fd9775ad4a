"""The baseline training loop, as a competent user would write it. `peer.py` runs it on Ray Tune.

The plain variant is fp32. The tuned variant adds mixed precision, channels-last and fused Adam.
The compiled variant is the tuned one with `torch.compile` of the whole model.
"""

import copy
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import albumentations as A
import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map
from torch.utils.data import DataLoader, Dataset

from stagesweep.models import CascadedClassifier, FeatureInfo
from stagesweep.models.decoders.sst import SSTDecoder
from stagesweep.models.decoders.unet import UNetDecoder

if TYPE_CHECKING:
    from stagesweep.sweeps import SweepPlan

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Emulated bf16 is many times slower than fp32, so the tuned variant uses only native bf16.
HAS_NATIVE_BF16 = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
COMPILE_MODES = ("default", "reduce-overhead", "max-autotune")
VARIANTS = ("plain", "tuned", *(f"compiled-{mode}" for mode in COMPILE_MODES))
cv2.setNumThreads(0)


@dataclass(frozen=True)
class PeerConfig:
    splits: dict[str, list[tuple[str, str, int, int]]]
    """The image path, mask path, label and binary label of each split's samples."""
    class_count: int
    backbone: str
    pretrained: bool
    image_size: int
    epochs: int
    is_tuned: bool
    loader_worker_count: int = 0
    compile_mode: str | None = None
    has_unet: bool = False


class LesionDataset(Dataset):
    def __init__(self, rows: list, image_size: int, is_training: bool, has_masks: bool) -> None:
        transforms = [A.Resize(image_size, image_size)]
        if is_training:
            reflection = {"border_mode": cv2.BORDER_REFLECT_101}
            transforms = [
                A.SmallestMaxSize(list(range(image_size, round(image_size * 1.25) + 1))),
                A.RandomCrop(image_size, image_size),
                A.HorizontalFlip(),
                A.Affine(translate_percent=(-0.1, 0.1), p=0.5, **reflection),
                A.Rotate(180, p=0.99, **reflection),
            ]
        self.transform = A.Compose([*transforms, A.Normalize(), A.ToTensorV2()])
        self.rows = rows
        self.has_masks = has_masks

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple:
        image_path, mask_path, label, binary_label = self.rows[index]
        image = cv2.imread(image_path, cv2.IMREAD_COLOR_RGB)
        if not self.has_masks:
            return self.transform(image=image)["image"], 0, label, binary_label
        mask = cv2.resize(cv2.imread(mask_path, cv2.IMREAD_GRAYSCALE), image.shape[1::-1])
        transformed = self.transform(image=image, mask=(mask > 127).astype(np.uint8))
        return transformed["image"], transformed["mask"], label, binary_label


class PeerModel(nn.Module):
    def __init__(self, config: PeerConfig) -> None:
        super().__init__()
        self.has_unet = config.has_unet
        options: dict[str, Any] = {"features_only": True} if self.has_unet else {"num_classes": 0}
        if "swin" in config.backbone:
            options["img_size"] = config.image_size
        self.backbone: Any = timm.create_model(config.backbone, config.pretrained, **options)
        self.is_channels_last = getattr(self.backbone, "output_fmt", "") == "NHWC"
        if self.has_unet:
            levels = self.backbone.feature_info
            feature_info = list(map(FeatureInfo, levels.channels(), levels.reduction()))
            self.decoder = UNetDecoder([FeatureInfo(3, stride=1), *feature_info], 1)
        else:
            feature_info = [FeatureInfo(self.backbone.num_features, stride=32)]
            self.decoder = SSTDecoder(feature_info, 1)
        self.classifier = CascadedClassifier(feature_info, config.class_count)

    def forward(self, images: Tensor, is_segmentation: bool) -> Any:
        """It takes no task name, so that both classification tasks share one compiled graph."""
        maps = self.backbone(images) if self.has_unet else [self.backbone.forward_features(images)]
        if self.is_channels_last:
            maps = [feature_map.permute(0, 3, 1, 2) for feature_map in maps]
        if is_segmentation:
            return self.decoder([images, *maps], images.shape[-1])[:, 0]
        return self.classifier(maps, images.shape[-1])


_compiled_models: dict[tuple, PeerModel] = {}


def create_model(config: PeerConfig, seed: int) -> PeerModel:
    """A process compiles one model of each shape, and loads later models' weights into it."""
    torch.manual_seed(seed)
    torch.backends.cudnn.benchmark = config.is_tuned
    model = PeerModel(config)
    key = (config.backbone, config.image_size, config.has_unet, config.compile_mode)
    if key in _compiled_models:
        _compiled_models[key].load_state_dict(model.state_dict())
        return _compiled_models[key]
    model.to(DEVICE)
    if config.is_tuned:
        model.to(memory_format=torch.channels_last)
    if config.compile_mode:
        model.compile(mode=config.compile_mode, dynamic=False)
        _compiled_models[key] = model
    return model


@cache
def get_training_thread() -> ThreadPoolExecutor:
    """Inductor's CUDA graphs are local to a thread, and Tune starts a thread for each trial."""
    return ThreadPoolExecutor(1)


def create_loader(config: PeerConfig, split: str, task: str, batch_size: int) -> DataLoader:
    is_training = split == "train"
    return DataLoader(
        LesionDataset(config.splits[split], config.image_size, is_training, task == "segmentation"),
        batch_size,
        shuffle=is_training,
        drop_last=is_training,
        num_workers=config.loader_worker_count,
        persistent_workers=config.loader_worker_count > 0,
        # The default before Python 3.14. Other methods import torch anew in each worker.
        multiprocessing_context="fork" if config.loader_worker_count else None,
        pin_memory=DEVICE == "cuda",
    )


def forward_batches(
    config: PeerConfig, model: PeerModel, task: str, loader: DataLoader, limit: int | None = None
) -> Iterator[tuple]:
    """Yield the logits, masks, labels and binary labels of up to `limit` batches, on the device."""
    memory_format = torch.channels_last if config.is_tuned else torch.contiguous_format
    for images, *targets in islice(loader, limit):
        images = images.to(DEVICE, memory_format=memory_format, non_blocking=True)
        row_count = len(images)
        needs_padding = config.compile_mode and row_count < loader.batch_size
        if needs_padding:  # a smaller last batch would be compiled again
            images = functional.pad(images, (0, 0, 0, 0, 0, 0, 0, loader.batch_size - row_count))
            images = images.contiguous(memory_format=memory_format)
        if config.compile_mode:
            torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=config.is_tuned and HAS_NATIVE_BF16):
            logits = model(images, task == "segmentation")
        if needs_padding:
            logits = tree_map(itemgetter(slice(row_count)), logits)
        yield logits, *(target.to(DEVICE, non_blocking=True) for target in targets)


def compute_loss(task: str, binary_weight: float, logits: Any, *targets: Tensor) -> Tensor:
    masks, labels, binary_labels = targets
    if task == "segmentation":
        probabilities = logits.sigmoid()
        masks = masks.float()
        intersection = (probabilities * masks).sum((1, 2))
        dice = (2 * intersection + 1) / ((probabilities + masks).sum((1, 2)) + 1)
        return functional.binary_cross_entropy_with_logits(logits, masks) + 1 - dice.mean()
    binary_loss = functional.cross_entropy(logits.binary, binary_labels)
    if task == "binary":
        return binary_loss
    return functional.cross_entropy(logits.classes, labels) + binary_weight * binary_loss


@torch.no_grad()
def evaluate_model(
    config: PeerConfig, model: PeerModel, task: str, loader: DataLoader, limit: int | None = None
) -> float:
    """Return the mean IoU or the accuracy."""
    model.eval()
    sample_scores = []
    for logits, masks, labels, binary_labels in forward_batches(config, model, task, loader, limit):
        if task == "segmentation":
            predictions = logits > 0
            targets = masks.bool()
            intersection = (predictions & targets).sum((1, 2))
            union = (predictions | targets).sum((1, 2))
            sample_scores.append(intersection / union.clamp(min=1))
        elif task == "binary":
            sample_scores.append((logits.binary.argmax(1) == binary_labels).float())
        else:
            sample_scores.append((logits.classes.argmax(1) == labels).float())
    return torch.cat(sample_scores).mean().item()


class PeerTrainer:
    """The loaders, the optimiser and the best weights of one stage."""

    def __init__(
        self, config: PeerConfig, model: PeerModel, task: str, hyperparameters: dict
    ) -> None:
        self.config = config
        self.model = model
        self.task = task
        self.binary_weight = hyperparameters["binary_weight"]
        batch_size = hyperparameters["batch_size"]
        self.train_loader = create_loader(config, "train", task, batch_size)
        self.validation_loader = create_loader(config, "validation", task, batch_size)
        self.optimizer = torch.optim.Adam(
            model.parameters(), hyperparameters["lr"], fused=config.is_tuned or None
        )
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.95)
        self.best_score = -1.0
        self.best_weights = {}

    def train_batches(self, limit: int | None = None) -> None:
        self.model.train()
        batches = forward_batches(self.config, self.model, self.task, self.train_loader, limit)
        for outputs in batches:
            compute_loss(self.task, self.binary_weight, *outputs).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def validate_batches(self, limit: int | None = None) -> float:
        return evaluate_model(self.config, self.model, self.task, self.validation_loader, limit)

    def run_epoch(self) -> dict:
        """Train and validate one epoch, and return a checkpoint."""
        self.train_batches()
        self.scheduler.step()
        score = self.validate_batches()
        if score > self.best_score:
            self.best_score = score
            self.best_weights = copy.deepcopy(self.model.state_dict())
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}


def train_stage(
    config: PeerConfig,
    model: PeerModel,
    task: str,
    hyperparameters: dict,
    on_epoch: Callable[[int, float, dict], None],
) -> None:
    """Train `model`, and restore its best weights.

    `on_epoch` receives the epoch, the best validation score so far and a checkpoint.
    """
    trainer = PeerTrainer(config, model, task, hyperparameters)
    for epoch in range(1, config.epochs + 1):
        checkpoint = trainer.run_epoch()
        on_epoch(epoch, trainer.best_score, checkpoint)
    model.load_state_dict(trainer.best_weights)


def build_peer_config(plan: "SweepPlan", variant: str, loader_worker_count: int = 0) -> PeerConfig:
    """Return a config with the images, splits, model and epochs of `plan`, for one of VARIANTS."""
    if variant not in VARIANTS:
        raise ValueError(f"variant must be one of {VARIANTS}, but is {variant!r}.")
    splits = plan.collection.splits["data"]
    rows_by_split = {
        name: [
            (sample.path, sample.masks[0].path if sample.masks else "", int(label), int(binary))
            for sample, label, binary in zip(
                split.samples, split.labels, split.binary_labels, strict=True
            )
        ]
        for name, split in splits.items()
    }
    return PeerConfig(
        splits=rows_by_split,
        class_count=len(splits["train"].classes),
        backbone=plan.spec.model.backbone,
        pretrained=plan.spec.model.pretrained,
        image_size=plan.spec.data.image_size,
        epochs=plan.spec.train.epochs,
        is_tuned=variant != "plain",
        loader_worker_count=loader_worker_count,
        compile_mode=variant.partition("compiled-")[2] or None,
        has_unet=plan.spec.model.decoder == "unet",
    )
