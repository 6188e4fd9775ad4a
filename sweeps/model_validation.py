"""Whether a stage's backbone and decoder can train at its image size and batch size."""

import math
from collections.abc import Iterable

from ..data.common.errors import InputError
from ..data.targets import TargetType
from ..trainables.model_profile import ModelProfile
from ..trainables.plugins.references import get_part_name
from ..trainables.plugins.validation import validate_plugins
from ..trainables.stage import Stage
from ..trainables.stage_parts import HeadSpec
from ..trainables.train_config import FreezeConfig
from .sweep_plan import SweepPlan


def validate_model(stage: Stage, plan: SweepPlan) -> None:
    """Raise `InputError` if the stage's model cannot be built or trained."""
    profile = plan.get_profile(stage)
    backbone = stage.model.backbone
    if stage.has_target_type(TargetType.MASK):
        if not profile.is_spatial:
            raise InputError(
                f"model: '{backbone}' gives no map of the image at an image_size of "
                f"{stage.data.image_size}, only pooled features or class tokens, so the "
                f"{stage.name} stage cannot segment. Choose another backbone, or a larger "
                "data.image_size."
            )
        if profile.decoder_error:
            raise InputError(f"model.decoder: {profile.decoder_error}")
    freeze = stage.train.freeze_config
    if freeze and freeze.levels and profile.level_count and freeze.levels > profile.level_count:
        raise InputError(
            f"The {stage.name} stage's freeze.levels is {freeze.levels}, but must be at most "
            f"{profile.level_count}, the number of feature levels of '{backbone}'."
        )
    if not (profile.trains_on_one_image and profile.decoder_trains_on_one_image):
        _validate_micro_batches(stage, profile, plan)
    validate_plugins(stage)


def _validate_micro_batches(stage: Stage, profile: ModelProfile, plan: SweepPlan) -> None:
    """Each micro-batch holds an equal share of the batch from each source with loss terms."""
    config = stage.train
    sources = [source for source in stage.sources if source.loss_terms]
    batch_sizes = [min(config.batch_size, len(plan.splits[each.data.train])) for each in sources]
    micro_batch_count = math.ceil(sum(batch_sizes) / config.micro_batch_size)
    decoder_batch_sizes = [
        batch_size
        for batch_size, source in zip(batch_sizes, sources, strict=True)
        if _has_decoder(source.heads.values())
    ]
    # A backbone that is frozen in every epoch normalises with its stored statistics.
    needs_two_images = not profile.trains_on_one_image and config.freeze_config != FreezeConfig()
    if needs_two_images and sum(batch_sizes) < 2 * micro_batch_count:
        part = f"'{stage.model.backbone}'"
    elif not profile.decoder_trains_on_one_image and any(
        batch_size < 2 * micro_batch_count for batch_size in decoder_batch_sizes
    ):
        part = f"the decoder '{get_part_name(str(stage.model.decoder))}'"
    else:
        return
    raise InputError(
        f"The {stage.name} stage would pass one image at a time through {part}, whose BatchNorm "
        f"needs more at an image_size of {stage.data.image_size}. Raise train.batch_size "
        f"({config.batch_size}) or train.micro_batch. A larger data.image_size helps unless the "
        "BatchNorm follows global pooling."
    )


def _has_decoder(heads: Iterable[HeadSpec]) -> bool:
    return any(head.task.target_type == TargetType.MASK for head in heads)
