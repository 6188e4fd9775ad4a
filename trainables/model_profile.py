"""What `plan` needs to know about a model, cached because building one imports torch."""

from dataclasses import asdict, dataclass, fields
from importlib.metadata import PackageNotFoundError, version

from ..data.cache_directory import CacheDirectory
from ..data.common.hashing import hash_value
from .stage import Stage
from .tasks.segmentation import count_mask_channels

_LIBRARIES = ("timm", "torch", "segmentation-models-pytorch")


@dataclass(frozen=True)
class ModelProfile:
    backbone_bytes: int
    decoder_bytes: int
    is_spatial: bool
    """Its features are a map of the image, from which a mask can be decoded."""
    trains_on_one_image: bool
    """False if the backbone's BatchNorm would see one value for each channel."""
    decoder_trains_on_one_image: bool
    decoder_error: str | None
    """Why the decoder cannot train on this backbone. A stage without masks is not affected."""
    level_count: int | None
    """The backbone's feature levels, which are counted only for `train.freeze.levels`."""


def hash_profile_inputs(stage: Stage) -> str:
    """Return a digest of all in `stage` that its profile depends on."""
    decoder = stage.model.decoder
    freeze = stage.train.freeze_config
    return hash_value(
        [
            stage.backbone_digest,
            stage.model_imports,
            stage.plugins.digests.get(decoder or "", decoder),
            count_mask_channels(stage.data.target_schema),
            bool(freeze and freeze.levels),
        ]
    )


def get_model_profile(stage: Stage, directory: CacheDirectory) -> ModelProfile:
    """Return the profile of the stage's model. Raises `InputError` if it cannot be built."""
    # With the field names in the digest, an entry of another format is never read.
    field_names = [field.name for field in fields(ModelProfile)]
    inputs = [hash_profile_inputs(stage), field_names, *map(_find_version, _LIBRARIES)]
    entry_name = f"{hash_value(inputs)}.profile.json"
    if values := directory.read_entry(entry_name):
        return ModelProfile(**values)
    from .model_measurement import measure_model

    profile = ModelProfile(**measure_model(stage))
    if not profile.decoder_error:  # its cause, such as a missing package, may not be in the digest
        directory.write_entry(entry_name, asdict(profile))
    return profile


def _find_version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None
