import torch

from stagesweep.models import CascadedClassifier, FeatureInfo


def test_cascaded_classifier_backpropagates_binary_logits_into_the_multiclass_layer():
    head = CascadedClassifier([FeatureInfo(channels=8, stride=32)], class_count=7)
    logits = head([torch.randn(4, 8, 2, 2)], image_size=64)
    logits.binary.sum().backward()
    assert torch.equal(logits.binary, head.binary(logits.classes))
    assert head.multiclass.weight.grad.abs().sum() > 0
