"""A stage's model, input and optimizer settings in words."""

from collections.abc import Mapping
from typing import Any

from .....data.common.formatting import join_words, pluralize
from .....data.targets import MASK, TargetSchema
from .....trainables.model_config import DEFAULT_DECODER
from .....trainables.stage_parts import StageData
from .....trainables.tasks import Task
from .....trainables.train_config import IMPLICIT_VALUES
from ....formatting import format_percent
from .scopes import ArmStage

_OPTIMIZER_NAMES = {"adam": "Adam", "adamw": "AdamW"}
_DECODERS = {
    DEFAULT_DECODER: "a decoder of five transposed convolutions without skip connections",
    "unet": "a U-Net decoder",
}
_AUGMENTATIONS = {
    "none": "were not augmented",
    "sst": (
        "were scaled to a short side of 1 to 1.25 times the input size, cropped at random, flipped "
        "horizontally (probability 0.5), shifted by up to 10% (probability 0.5) and rotated by any "
        "angle (probability 0.99), with mirrored borders"
    ),
    "dermvit": (
        "were resized to a square, flipped horizontally and vertically (probability 0.5 each) and "
        "rotated by any angle, with mirrored borders"
    ),
}


def format_nonzero(value: float | None) -> str | None:
    return f"{value:g}" if value else None


def format_value(value: Any) -> str:
    """Format a JSON value of a spec as words, such as `Blur (p 0.3)` for a nested mapping."""
    if isinstance(value, Mapping):
        return join_words(_format_entry(key, item) for key, item in value.items())
    if isinstance(value, list | tuple):
        is_numeric = all(isinstance(item, int | float) for item in value)
        texts = map(format_value, value)
        return ", ".join(texts) if is_numeric else join_words(texts)
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:g}"
    return "none" if value is None else str(value)


def _format_entry(key: str, value: Any) -> str:
    if value == {}:
        return key
    text = format_value(value)
    return f"{key} ({text})" if isinstance(value, Mapping | list | tuple) else f"{key} = {text}"


def get_schema(stage: ArmStage) -> TargetSchema:
    return StageData.model_validate(stage.identity["data"]).target_schema


def list_tasks(stage: ArmStage, task_table: Mapping[str, Task]) -> list[Task]:
    """Return the tasks that `stage` reports."""
    return [task_table[name] for name in stage.run.stages[stage.position].task_names.values()]


def describe_number(stage: ArmStage, name: str) -> str | None:
    return format_nonzero(stage.identity["train"].get(name))


def describe_intensity_range(stage: ArmStage) -> str | None:
    intensity_range = StageData.model_validate(stage.identity["data"]).intensity_range
    if intensity_range is None:
        return None
    text = f"the range {intensity_range.low:g} to {intensity_range.high:g}"
    return text if intensity_range.is_explicit else f"{text}, unless a DICOM file's window applied"


def describe_image_size(stage: ArmStage) -> str:
    size = stage.identity["data"]["image_size"]
    return f"{size} × {size} pixels"


def describe_augmentation(stage: ArmStage) -> str:
    transforms = stage.identity["train"]["augment"]
    if isinstance(transforms, str):
        return _AUGMENTATIONS[transforms]
    if not transforms:
        return _AUGMENTATIONS["none"]
    return f"were augmented with the Albumentations transforms {format_value(transforms)}"


def describe_backbone(stage: ArmStage) -> str:
    model = stage.identity["model"]
    name = f"the custom network {model['backbone']}" if "module" in model else model["backbone"]
    return f"{name} ({format_value(model['options'])})" if model["options"] else name


def describe_initial_weights(stage: ArmStage) -> str:
    model = stage.identity["model"]
    if "weights" in model:
        return "a file of pretrained weights"
    if "module" in model:
        return "the weights that its code provides"
    return "the pretrained weights that timm provides" if model["pretrained"] else "random weights"


def describe_decoder(stage: ArmStage) -> str:
    model = stage.identity["model"]
    name = model.get("decoder", DEFAULT_DECODER)
    if "decoder_code" in model:
        return f"the custom decoder {name}"
    return _DECODERS.get(name, f"the {name} decoder")


def describe_mask_output(stage: ArmStage) -> str:
    schema = get_schema(stage)
    classes = join_words(schema.get_classes(MASK), 20)
    if schema.mask_coding.is_exclusive:
        return f"a softmax over the background and {classes} (the most probable was predicted)"
    output = f"a sigmoid for each of {classes}" if classes else "a sigmoid"
    return f"{output} with a threshold of 0.5"


def describe_duration(stage: ArmStage) -> str:
    train = stage.identity["train"]
    duration = pluralize(train["epochs"], "epoch")
    if patience := train.get("patience"):
        return f"up to {duration} (stopping after {patience} without improvement)"
    return duration


def describe_optimizer(stage: ArmStage) -> str:
    train = stage.identity["train"]
    momentum = train.get("momentum", IMPLICIT_VALUES["momentum"])
    return _OPTIMIZER_NAMES.get(train["optimizer"], f"SGD (momentum {momentum:g})")


def describe_learning_rate(stage: ArmStage) -> str:
    return f"{stage.identity['train']['lr']:g}"


def describe_schedule(stage: ArmStage) -> str:
    train = stage.identity["train"]
    if train["schedule"] == "exponential":
        return f"an exponential schedule (a factor of {train['lr_decay']:g} per epoch)"
    if train["schedule"] == "cosine":
        return f"a cosine schedule (toward {format_percent(train['lr_floor'])} of the initial rate)"
    return "a constant schedule"


def describe_warmup(stage: ArmStage) -> str | None:
    epoch_count = describe_number(stage, "warmup_epochs")
    return epoch_count and f"{epoch_count} {'epoch' if epoch_count == '1' else 'epochs'}"


def describe_batches(stage: ArmStage) -> str:
    train = stage.identity["train"]
    details = []
    if train.get("sampler") == "balanced":
        details.append("drawn with replacement so that all classes were equally frequent")
    if "micro_batch" in train:
        details.append(f"accumulated from passes of {train['micro_batch']}")
    size = pluralize(train["batch_size"], "image")
    return f"{size} ({' and '.join(details)})" if details else size
