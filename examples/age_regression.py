"""A patient's age from a dermoscopic image: a task with its own head, a loss and a metric.

age-study.yaml uses them on HAM10000, whose table has the column `age`.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagesweep.trainables import Backbone, Head, ModelConfig, RegressionTask, define_metric


class AgeHead(Head):
    """Pools by the mean and by the maximum, as signs of age may cover little of the image."""

    def __init__(self, channel_count: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(2 * channel_count)
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(2 * channel_count, 1)
        nn.init.zeros_(self.linear.weight)  # training starts from one age for every image

    def forward(self, features: list[Tensor], image_size: int) -> Tensor:
        feature_map = features[-1].float()
        pooled = torch.cat([feature_map.mean((2, 3)), feature_map.amax((2, 3))], 1)
        return self.linear(self.dropout(self.norm(pooled)))


class AgeRegression(RegressionTask):
    column = "age"
    unit = "years"

    def build_regressor(self, backbone: Backbone, config: ModelConfig) -> Head:
        return AgeHead(backbone.get_feature_info()[-1].channels, config.dropout)


def huber(values: Tensor, targets: Tensor) -> Tensor:
    """Return each image's loss. Both arguments are in standard deviations of the training ages."""
    return functional.huber_loss(values, targets, reduction="none", delta=0.5)


@define_metric(unit="fraction", display_name="within 10 years")
def within_10_years(true_ages: np.ndarray, predicted_ages: np.ndarray) -> float:
    return np.mean(np.abs(predicted_ages - true_ages) <= 10)
