import torch
from torch import nn

from stagesweep.models.heads import Head
from stagesweep.trainables.model_builder import build_backbone, load_model
from stagesweep.trainables.model_config import ModelConfig
from stagesweep.trainables.stage import HeadSpec
from stagesweep.trainables.store.tensors import save_tensors
from stagesweep.trainables.tasks.segmentation import SegmentationTask


class BufferedTask(SegmentationTask):
    def build_head(self, backbone, data_classes, config):
        head = Head()
        head.bias = nn.Parameter(torch.zeros(1))
        head.register_buffer("offsets", torch.arange(1000.0), persistent=False)
        return head


def test_load_model_initializes_the_non_persistent_buffers_of_a_head(tmp_path):
    config = ModelConfig(backbone="test_resnet", pretrained=False)
    tensors = build_backbone(config, 32).state_dict(prefix="backbone.")
    path = tmp_path / "weights.safetensors"
    save_tensors(tensors | {"heads.decoder.bias": torch.ones(1)}, path)
    head = load_model(config, 32, path, {"decoder": HeadSpec(BufferedTask(), ())}).heads["decoder"]
    assert head.bias.item() == 1
    assert torch.equal(head.offsets, torch.arange(1000.0))
