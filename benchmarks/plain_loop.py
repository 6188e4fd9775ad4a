"""The baseline of `parts.py`: a tuned PyTorch loop, with each task's loss and metric by hand.

Its images are decoded and resized in memory. It uses channels-last, fused Adam and the same
precision as stagesweep. It validates every epoch and copies the best weights, but writes no file.
"""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class PlainTask(NamedTuple):
    compute_loss: Callable[[Any, Tensor], Tensor]
    compute_sample_outputs: Callable[[Any, Tensor], Tensor]
    compute_score: Callable[[Tensor], float] = lambda outputs: outputs.mean().item()


def compute_dice_loss(probabilities: Tensor, masks: Tensor) -> Tensor:
    intersection = (probabilities * masks).sum((2, 3))
    return 1 - ((2 * intersection + 1) / ((probabilities + masks).sum((2, 3)) + 1)).mean()


def compute_iou(predicted: Tensor, true: Tensor) -> Tensor:
    union = (predicted | true).sum((2, 3))
    return ((predicted & true).sum((2, 3)) / union.clamp(min=1)).mean(1)


def encode_foreground(labels: Tensor, channel_count: int) -> Tensor:
    """Return [B, channel_count - 1, H, W] bool for [B, H, W] class indices."""
    return labels[:, None] == torch.arange(1, channel_count, device=labels.device)[:, None, None]


def compute_sigmoid_loss(logits: Tensor, masks: Tensor) -> Tensor:
    masks = masks.view(logits.shape).float()
    dice_loss = compute_dice_loss(logits.sigmoid(), masks)
    return functional.binary_cross_entropy_with_logits(logits, masks) + dice_loss


def compute_softmax_loss(logits: Tensor, labels: Tensor) -> Tensor:
    log_probabilities = logits.log_softmax(1)
    masks = encode_foreground(labels, logits.shape[1])
    dice_loss = compute_dice_loss(log_probabilities[:, 1:].exp(), masks)
    return functional.nll_loss(log_probabilities, labels) + dice_loss


def compute_softmax_iou(logits: Tensor, labels: Tensor) -> Tensor:
    channel_count = logits.shape[1]
    predicted = encode_foreground(logits.max(1).indices, channel_count)
    return compute_iou(predicted, encode_foreground(labels, channel_count))


SIGMOID_MASKS = PlainTask(
    compute_sigmoid_loss, lambda logits, masks: compute_iou(logits > 0, masks.view(logits.shape))
)
SOFTMAX_MASKS = PlainTask(compute_softmax_loss, compute_softmax_iou)
FINDINGS = PlainTask(
    lambda logits, labels: functional.binary_cross_entropy_with_logits(logits, labels.float()),
    lambda logits, labels: torch.stack([labels.float(), logits], 1),
    lambda outputs: float(roc_auc_score(outputs[:, 0], outputs[:, 1])),
)
REGRESSION = PlainTask(
    lambda output, values: functional.l1_loss(output.values, (values - output.mean) / output.std),
    lambda output, values: -(output.values * output.std + output.mean - values).abs(),
)


class PlainTrainer:
    """Trains the only head of `model`, a `MultiTaskModel`, on (images, targets) data sets."""

    def __init__(
        self,
        model: Any,
        task: PlainTask,
        datasets: tuple[TensorDataset, TensorDataset],
        batch_size: int,
        dtype: torch.dtype,
    ) -> None:
        torch.backends.cudnn.benchmark = True
        self.model: nn.Module = model.to(DEVICE, memory_format=torch.channels_last)
        self.head_names = list(model.heads)
        self.task = task
        self.dtype = dtype
        self.optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.95)
        self.best_score = -math.inf
        self.best_weights = {}
        train, validation = datasets
        # As many full batches as stagesweep takes.
        sample_count = math.ceil(len(train) / batch_size) * min(batch_size, len(train))
        train_sampler = RandomSampler(train, num_samples=sample_count)
        self.train_loader = create_loader(train, train_sampler, batch_size)
        self.validation_loader = create_loader(validation, range(len(validation)), batch_size)

    def run_epoch(self) -> None:
        self.model.train()
        for images, targets in self.train_loader:
            self.task.compute_loss(*self.forward_batch(images, targets)).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        self.scheduler.step()
        self.model.eval()
        with torch.no_grad():
            outputs = [
                self.task.compute_sample_outputs(*self.forward_batch(images, targets))
                for images, targets in self.validation_loader
            ]
        score = self.task.compute_score(torch.cat(outputs).cpu())
        if score > self.best_score:
            self.best_score = score
            self.best_weights = copy.deepcopy(self.model.state_dict())

    def forward_batch(self, images: Tensor, targets: Tensor) -> tuple[Any, Tensor]:
        """Return the head's output and the targets, on the device."""
        with torch.autocast(DEVICE, self.dtype, enabled=self.dtype != torch.float32):
            [output] = self.model(images.to(DEVICE, non_blocking=True), self.head_names).values()
        return output, targets.to(DEVICE, non_blocking=True)


def create_loader(dataset: TensorDataset, sampler: Any, batch_size: int) -> DataLoader:
    """A batch is one indexing operation. Beside a GPU, two workers prepare them."""
    is_cuda = DEVICE == "cuda"
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=BatchSampler(sampler, batch_size, drop_last=False),
        num_workers=2 if is_cuda else 0,
        persistent_workers=is_cuda,
        pin_memory=is_cuda,
    )
