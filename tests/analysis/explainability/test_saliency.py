import numpy as np
import torch

from stagesweep.analysis import compute_smoothed_cam
from stagesweep.models import (
    Backbone,
    CascadedClassifier,
    FeatureInfo,
    MultiTaskModel,
    compute_grad_cam,
)
from stagesweep.trainables.tasks import TASKS


def test_compute_grad_cam_equals_cam_for_a_linear_head():
    torch.manual_seed(0)
    head = CascadedClassifier([FeatureInfo(channels=16, stride=1)], 7, dropout=0.5).eval()
    feature_map = torch.randn(3, 16, 5, 4)
    target_classes = torch.tensor([6, 0, 2])
    class_weights = head.multiclass.weight[target_classes]
    expected = torch.einsum("bc,bchw->bhw", class_weights, feature_map).relu()
    cams = compute_grad_cam(lambda x: head([x], 5).classes, feature_map, target_classes)
    torch.testing.assert_close(cams * 5 * 4, expected)


def test_compute_smoothed_cam_is_centered_on_the_region_that_activates_the_class():
    backbone = Backbone(torch.nn.AvgPool2d(4), 64)
    head = CascadedClassifier(backbone.get_feature_info(), 2)
    head.multiclass.weight.data = torch.tensor([[1.0, 0, 0], [0, 0, 1]])
    model = MultiTaskModel(backbone, {"head": head}).eval()
    image = np.zeros((80, 160, 4), np.uint8)
    image[10:30, 100:140, 0] = 255
    image[64:, :32, 2] = 255
    for target_class, expected_center in enumerate([(19.5, 59.5), (71.5, 7.5)]):
        cam = compute_smoothed_cam(model, TASKS["multiclass"], "head", image, 64, target_class)
        assert (cam.shape, cam.max()) == ((80, 80), 1)
        assert np.abs(np.argwhere(cam > 0.5).mean(0) - expected_center).max() < 1.5
