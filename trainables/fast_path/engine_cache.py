"""The engines that a warm worker keeps, so that a stage of a known shape captures nothing."""

import gc
from collections.abc import Mapping

import torch

from ...data.common.hashing import hash_value
from ...data.dataset_split import DatasetSplit
from ...models.multitask import MultiTaskModel
from ..stage import Stage
from ..training.device import DeviceContext
from ..training.engine import TrainingEngine
from ..training.freezing import count_frozen_epochs
from . import cuda_graph
from .graphed_engine import GraphedEngine
from .resident_images import release_resident_data

_MAX_IDLE_ENGINES = 6
# Settings that reach a graph as tensors or inputs, or not at all. Any other is part of its key.
_DYNAMIC_SETTINGS = {
    *("lr", "schedule", "lr_decay", "lr_floor", "warmup_epochs", "epochs"),
    *("loss_weights", "class_weights", "replay", "sampler"),
    *("select", "patience", "validation_crop", "snapshots", "log_images", "compile"),
}

_idle_engines: dict[str, GraphedEngine] = {}
"""The least recently used comes first."""


def acquire_engine(
    stage: Stage,
    model: MultiTaskModel,
    splits: Mapping[str, DatasetSplit],
    context: DeviceContext,
    allows_compiler: bool,
) -> GraphedEngine:
    """Return an engine at the weights of `model`: an idle one of its shape, or else a new one."""
    key = hash_value([_describe_shape(stage), str(context.dtype), allows_compiler])
    if graphed_engine := _idle_engines.pop(key, None):
        graphed_engine.engine.load_stage(stage, model, splits)
        return graphed_engine
    if _idle_engines and cuda_graph.is_memory_scarce():
        _idle_engines.clear()
    engine = TrainingEngine(stage, model, splits, context)
    return GraphedEngine(key, stage, engine, allows_compiler, _idle_engines.clear)


def release_engine(graphed_engine: GraphedEngine) -> None:
    """Keep the engine for a later stage, if it is reusable."""
    if not graphed_engine.is_reusable:
        return
    _idle_engines[graphed_engine.key] = graphed_engine
    if len(_idle_engines) > _MAX_IDLE_ENGINES:
        del _idle_engines[next(iter(_idle_engines))]


def release_device_memory() -> None:
    """Free the idle engines and the resident data. Compiled code holds no memory, and stays."""
    _idle_engines.clear()
    release_resident_data()
    gc.collect()
    torch.cuda.empty_cache()


def _describe_shape(stage: Stage) -> list[object]:
    """Return all that an engine and its graphs hold as constants."""
    terms = [
        [(term.name, term.task.name, term.loss_name, term.options) for term in source.loss_terms]
        for source in stage.training_sources
    ]
    return [
        stage.backbone_digest,
        stage.model.model_dump(mode="json"),
        sorted(stage.checkpoint_heads),
        [source.head_names for source in stage.training_sources],
        terms,
        stage.train.model_dump(mode="json", exclude=_DYNAMIC_SETTINGS),
        count_frozen_epochs(stage.train),
    ]
