"""`predict`: write the masks, class probabilities and values of new images."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from ...analysis.terminal import create_console
from ...data.common.atomic_io import write_atomically
from ...data.common.errors import InputError
from ...data.common.formatting import slugify
from ...data.common.paths import resolve_output_path
from ...data.common.table_io import write_table
from ...data.decoding.appearance import Appearance, classify_appearance
from ...data.decoding.images import read_image_file
from ...data.mask_encoding import encode_mask
from ...data.names import has_mask_name, split_suffix
from ...data.readers.file_index import FileIndex, validate_names
from ...data.schema import MaskCoding, format_sample_name
from ...data.targets import TargetType
from ...trainables.evaluation.image_prediction import Prediction
from ...trainables.evaluation.predictor import Predictor
from ...trainables.metrics.classes import LABEL_SET_THRESHOLD
from .load_predictor import describe_folds, load_predictor

_TABLE_NAME = "predictions.csv"


def predict(
    out: str | Path,
    images: str | Path,
    arm: str | None = None,
    seed: int | None = None,
    to: str | Path = "predictions",
    *,
    final: bool = False,
    trust_code: bool = False,
) -> Path:
    """Write a mask for each image and a table of probabilities into `to`. Returns the table's path.

    `images` is a file or a directory. The other arguments are those of `load_predictor`. Raises
    `InputError` as that does, if `to` is not empty, or if an image cannot be read.
    """
    resolve_output_path(to)  # refuses a URL
    predictor = load_predictor(out, arm, seed, final=final, trust_code=trust_code)
    image_names = _list_images(Path(images))
    output_directory = Path(to)
    if output_directory.is_file() or any(output_directory.glob("*")):
        raise InputError(
            f"{output_directory} is not empty. Give --out a new directory, or remove this one."
        )
    if description := describe_folds(out, arm, seed):
        create_console(stderr=True).print(description)
    # Without their suffixes, a.jpg and a.png would get the same mask file.
    stems = {split_suffix(name)[0].lower() for name in image_names.values()}
    has_distinct_stems = len(stems) == len(image_names)
    rows = []
    for prediction in predictor(list(image_names)):
        name = image_names[prediction.path]
        stem = split_suffix(name)[0] if has_distinct_stems else name
        mask_stem = format_sample_name(stem, prediction.frame)
        rows.append(
            {
                "image": format_sample_name(name, prediction.frame),
                **_format_probabilities(prediction, predictor),
                **{task: _round_cell(value) for task, value in prediction.values.items()},
                **_write_masks(prediction, output_directory, mask_stem),
            }
        )
    table_path = output_directory / _TABLE_NAME
    write_table(table_path, list(rows[0]), (list(row.values()) for row in rows))
    return table_path


def _list_images(path: Path) -> dict[Path, str]:
    """Return the name of each image relative to `path`, by its own path. Masks are skipped."""
    if path.is_file():
        validate_names([str(path)])
        return {path: path.name}
    names = [name for name in FileIndex.scan_directory(path).images if not _is_mask(name, path)]
    if not names:
        raise InputError(f"{path} has no images.")
    return {path / name: name for name in names}


def _is_mask(name: str, root: Path) -> bool:
    *directory_names, file_name = name.lower().split("/")
    if {"mask", "masks"} & set(directory_names) or "_segmentation." in file_name:
        return True
    if not has_mask_name(name):
        return False
    # A mask-like name is not enough, as `seg_test/` or `mask_study/` may hold photographs.
    return classify_appearance(read_image_file(str(root / name)).frames) != Appearance.PHOTO


def _format_probabilities(prediction: Prediction, predictor: Predictor) -> dict[str, str | float]:
    """Return the table cells of each task's predicted classes and class probabilities."""
    cells: dict[str, str | float] = {}
    for task, probabilities in prediction.probabilities.items():
        if predictor.tasks[task].task.target_type == TargetType.LABEL_SET:
            names = (name for name, value in probabilities.items() if value > LABEL_SET_THRESHOLD)
            cells[task] = "|".join(names)
        else:
            cells[task] = max(probabilities, key=probabilities.__getitem__)
        for class_name, probability in probabilities.items():
            cells[f"{task}.{class_name}"] = _round_cell(probability)
    return cells


def _round_cell(value: float) -> float:
    """Return `value` without the digits that float32 does not have."""
    return float(f"{value:.7g}")


def _write_masks(prediction: Prediction, output_directory: Path, stem: str) -> dict[str, str]:
    """Write each mask as a PNG, and return its path relative to `output_directory`, by column."""
    relative_paths = {}
    for column, directory, image in _encode_masks(prediction):
        relative_paths[column] = f"{directory}/{stem}.png"
        with write_atomically(output_directory / relative_paths[column], durable=False) as partial:
            image.save(partial, "PNG", compress_level=1)
    return relative_paths


def _encode_masks(prediction: Prediction) -> Iterator[tuple[str, str, Image.Image]]:
    """Yield the table column, the directory and the image of each mask file."""
    width, height = prediction.size
    for task, coding in prediction.mask_codings.items():
        directory = "masks" if len(prediction.mask_codings) == 1 else f"masks/{slugify(task)}"
        planes = prediction.mask(task).reshape(-1, height, width)
        if not coding.has_separate_masks:
            yield task, directory, encode_mask(planes, coding)
            continue
        for index, class_name in enumerate(coding.class_names):
            # Different class names may share a slug.
            class_directory = f"{directory}/{index + 1}-{slugify(class_name)}"
            image = encode_mask(planes[index : index + 1], MaskCoding())
            yield f"{task}.{class_name}", class_directory, image
