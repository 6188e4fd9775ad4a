"""The learning rate of each optimiser step."""

import math

from ..train_config import TrainConfig


def compute_learning_rate(config: TrainConfig, step: int, steps_per_epoch: int) -> float:
    """Return the heads' learning rate at the stage's `step`, counted from 0.

    The schedule changes once an epoch. Warm-up multiplies it by a factor that rises every step.
    """
    learning_rate = _compute_scheduled_rate(config, step // steps_per_epoch)
    if not config.warmup_epochs:
        return learning_rate
    return learning_rate * min(1.0, (step + 1) / (config.warmup_epochs * steps_per_epoch))


def _compute_scheduled_rate(config: TrainConfig, epoch: int) -> float:
    if config.schedule == "exponential":
        return config.lr * config.lr_decay**epoch
    if config.schedule == "cosine":
        cosine_factor = (1 + math.cos(math.pi * epoch / config.epochs)) / 2
        return config.lr * (config.lr_floor + (1 - config.lr_floor) * cosine_factor)
    return config.lr
