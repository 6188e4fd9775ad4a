"""Build a stage's model, at the weights that it starts from or at stored ones."""

import copy
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from ..data.common.errors import InputError
from ..data.common.hashing import derive_seed, hash_file
from ..models.backbone import Backbone
from ..models.errors import BackboneError
from ..models.factory import create_backbone
from ..models.heads import Head
from ..models.multitask import MultiTaskModel
from .failures import MissingWeightsError
from .jobs import read_valid_result
from .model_config import ModelConfig
from .plugins.imports import hash_imports
from .plugins.references import is_reference
from .stage import Stage
from .stage_parts import HeadSpec
from .store import Store
from .store.reading import CHECKSUM_KEY, read_tensor_metadata
from .store.records import StageResult
from .store.tensors import Tensors, copy_to_host, load_tensors, save_tensors
from .tasks import TASKS


def fetch_pretrained_weights(stage: Stage) -> Tensors:
    """Return the backbone's initial weights. Raises `InputError` if they cannot be loaded."""
    with torch.random.fork_rng(devices=[]):
        backbone = build_backbone(stage.model, stage.data.image_size, loads_weights=True)
    return copy_to_host(backbone.state_dict())  # safetensors refuses aliased tensors


def store_pretrained_weights(stage: Stage, store: Store, weights: Tensors | None = None) -> None:
    """Put the backbone's initial `weights` into the store, fetching them if they are not given.

    Workers then need no network, and later seeds start from the same weights as earlier ones.
    """
    path = store.get_pretrained_path(stage.backbone_digest)
    if stage.model.has_weights and not path.exists():
        save_tensors(weights or fetch_pretrained_weights(stage), path)


def read_source_result(stage: Stage, store: Store) -> StageResult:
    """Return the result of a stage whose weights a job is about to load.

    Raises `MissingWeightsError` unless the weights file is the one that the result describes.
    """
    result = read_valid_result(stage, store)
    path = store.get_stage_files(stage.directory_name).weights_path
    with suppress(FileNotFoundError):
        if result and result.matches_checksum(read_tensor_metadata(path)[CHECKSUM_KEY]):
            return result
    raise MissingWeightsError(f"{path} is missing, or is not the stage's present weights.")


def build_stage_model(stage: Stage, store: Store) -> MultiTaskModel:
    """Return the parent's best weights, or the backbone's initial ones, with any new heads."""
    config = stage.model
    image_size = stage.data.image_size
    if config.module and _hash_code(config) != (stage.model_files["module"], stage.model_imports):
        raise InputError(
            f"{config.module}, or a file that it imports, has changed since the sweep started or "
            "differs on this node."
        )
    if stage.parent:
        weights_path = store.get_stage_files(stage.parent.directory_name).weights_path
        model = load_model(config, image_size, weights_path, stage.parent.checkpoint_heads)
    elif config.has_weights:
        backbone = _copy_backbone_template(config, image_size)
        backbone.load_state_dict(load_tensors(store.get_pretrained_path(stage.backbone_digest))[0])
        model = MultiTaskModel(backbone, {})
    else:
        return build_random_model(stage)
    _add_missing_heads(model, stage)
    return model


def build_random_model(stage: Stage) -> MultiTaskModel:
    """Return the stage's backbone and heads, initialised from its seed."""
    torch.manual_seed(derive_seed(stage.seed, "backbone"))
    model = MultiTaskModel(build_backbone(stage.model, stage.data.image_size), {})
    _add_missing_heads(model, stage)
    return model


def load_model(
    config: ModelConfig, image_size: int, weights_path: Path, heads: Mapping[str, HeadSpec]
) -> MultiTaskModel:
    """Return a checkpoint's backbone and `heads`, on the CPU and in evaluation mode."""
    tensors = load_tensors(weights_path)[0]
    model = MultiTaskModel(_copy_backbone_template(config, image_size), {})
    for name in sorted(heads):
        model.heads[name] = _build_empty_head(heads[name], model.backbone, config)
    prefixes = ("backbone.", *(f"heads.{name}." for name in heads))
    model.load_state_dict(
        {key: value for key, value in tensors.items() if key.startswith(prefixes)}
    )
    return model.eval()


def build_backbone(config: ModelConfig, image_size: int, loads_weights: bool = False) -> Backbone:
    """Return a new backbone. Raises `InputError` if it cannot be built as configured."""
    with translate_model_errors():
        return create_backbone(
            config.backbone,
            image_size,
            config.pretrained and loads_weights,
            config.options,
            config.module,
            config.weights if loads_weights else None,
        )


@contextmanager
def translate_model_errors() -> Iterator[None]:
    """Convert `BackboneError` to `InputError`."""
    try:
        yield
    except BackboneError as error:
        raise InputError(f"model: {error}") from error


def _add_missing_heads(model: MultiTaskModel, stage: Stage) -> None:
    for name, (task, schema) in stage.checkpoint_heads.items():
        if name not in model.heads:
            torch.manual_seed(derive_seed(stage.seed, "head", name))
            model.heads[name] = task.build_head(model.backbone, schema, stage.model)


def _build_empty_head(spec: HeadSpec, backbone: Backbone, config: ModelConfig) -> Head:
    """Return a head to load weights into, without its random initialisation if possible."""
    # No checkpoint restores a non-persistent buffer, or a plain tensor in a user's module.
    if spec.task.name in TASKS and not is_reference(config.decoder or ""):
        with torch.device("meta"):
            head = spec.task.build_head(backbone, spec.schema, config)
        if dict(head.named_buffers()).keys() <= head.state_dict().keys():
            return head.to_empty(device="cpu")
    with torch.random.fork_rng(devices=[]):
        return spec.task.build_head(backbone, spec.schema, config)


def _hash_code(config: ModelConfig) -> tuple[str, str] | None:
    return (hash_file(config.module), hash_imports(config.module)) if config.module else None


def _copy_backbone_template(config: ModelConfig, image_size: int) -> Backbone:
    """Return a backbone to load weights into. A copy is far faster than an initialisation."""
    template = _build_backbone_template(config.model_dump_json(), image_size, _hash_code(config))
    return copy.deepcopy(template)


@functools.lru_cache(maxsize=2)
def _build_backbone_template(config_json: str, image_size: int, _code_digests: object) -> Backbone:
    with torch.random.fork_rng(devices=[]):
        return build_backbone(ModelConfig.model_validate_json(config_json), image_size)
