"""The paragraphs on the arms, the networks' inputs, the networks and their training."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from .....data.common.formatting import join_words, pluralize
from .....data.targets import BINARY_LABEL, TargetType
from .....trainables.tasks import Task
from .....trainables.tasks.classification import CascadedClassificationTask
from ...report_data import ReportData
from ..stage_descriptions import describe_freezing
from . import losses, settings
from .scopes import ArmStage, describe_setting, find_shared_value, list_arm_stages

# Each setting as a phrase, for the sentence on what all stages share, and as its own sentence.
_TRAINING_SETTINGS = (
    ("{}", "The optimizer was {}.", settings.describe_optimizer),
    ("a learning rate of {}", "The learning rate was {}.", settings.describe_learning_rate),
    ("{}", "The learning rate followed {}.", settings.describe_schedule),
    ("batches of {}", "The batches had {}.", settings.describe_batches),
)
_OPTIONAL_SETTINGS = {
    "layer_decay": "Each layer's learning rate was that of the layer above it times {}.",
    "weight_decay": "The weight decay was {}.",
    "gradient_clip": "The gradient's norm was clipped at {}.",
    "ema_decay": (
        "Validation, testing and later stages used an exponential moving average of the weights, "
        "whose decay rose to at most {}."
    ),
    "label_smoothing": "Label smoothing was {}.",
}


def describe_arms(data: ReportData) -> Iterator[str]:
    """Yield the sentences on each arm's stages, and on the seeds."""
    arms_by_order = defaultdict(list)
    for arm, runs in data.runs_by_arm.items():
        arms_by_order[tuple(stage.name for stage in runs[0].stages)].append(arm)
    clauses = []
    for order, arms in arms_by_order.items():
        verb = "were" if len(arms) > 1 else "was"
        clauses.append(f"{join_words(arms)} {verb} trained on {', then '.join(order)}")
    arm_count = len(data.runs_by_arm)
    subject = f"{arm_count} configurations (arms)" if arm_count > 1 else "one configuration (arm)"
    yield f"We studied {subject}: {'; '.join(clauses)}."
    yield from _describe_stage_tasks(data)
    if any(len(order) > 1 for order in arms_by_order):
        yield (
            "All tasks of an arm shared one backbone, and each stage started from the selected "
            "checkpoint of the stage before it."
        )
    yield from _describe_seeds(data)
    if unfinished_runs := data.results.unfinished_runs:
        yield (
            f"{len(unfinished_runs)} of the {pluralize(len(data.results.manifest.runs), 'run')} "
            "had not finished, and this text describes only the stages that had started."
        )


def describe_inputs(data: ReportData) -> Iterator[str]:
    """Yield the sentences on preprocessing and augmentation."""
    stages = list_arm_stages(data)
    if not stages:
        return
    yield from describe_setting(
        "Images of more than 8 bits were mapped linearly to 8 bits from {}.",
        stages,
        settings.describe_intensity_range,
    )
    yield from describe_setting("The input size was {}.", stages, settings.describe_image_size)
    yield (
        "Images were read as 8-bit RGB, resized to a short side of 1.25 times the input size, and "
        "normalized with the backbone's channel means and standard deviations. For evaluation, "
        "the whole image was resized to the input size, without augmentation."
    )
    yield from describe_setting(
        "Validation images were instead resized a quarter wider and {}.",
        stages,
        lambda stage: (
            "cropped at the center" if stage.identity["train"]["validation_crop"] else None
        ),
    )
    yield from describe_setting("Training images {}.", stages, settings.describe_augmentation)


def describe_networks(data: ReportData) -> Iterator[str]:
    """Yield the sentences on the backbone, its initial weights and the heads."""
    stages = list_arm_stages(data)
    task_table = data.results.task_table
    yield from describe_setting("The backbone was {}.", stages, settings.describe_backbone)
    yield from describe_setting("It started from {}.", stages, settings.describe_initial_weights)
    mask_stages = [
        stage
        for stage in stages
        if any(
            task.target_type == TargetType.MASK for task in settings.list_tasks(stage, task_table)
        )
    ]
    yield from describe_setting("The masks came from {}.", mask_stages, settings.describe_decoder)
    yield from describe_setting(
        "The decoder ended in {}.", mask_stages, settings.describe_mask_output
    )
    yield from _describe_heads(data, stages)
    yield from describe_setting(
        "Before a head's linear layer, the dropout rate was {}.",
        [stage for stage in stages if _has_linear_head(stage, task_table)],
        lambda stage: settings.format_nonzero(stage.identity["model"]["dropout"]),
    )
    if stages:
        yield "New heads started from random weights."


def describe_training(data: ReportData) -> Iterator[str]:
    """Yield the sentences on optimization, the losses and the selection of checkpoints."""
    stages = list_arm_stages(data)
    task_table = data.results.task_table
    yield from describe_setting("Each stage ran for {}.", stages, settings.describe_duration)
    shared_phrases = []
    sentences = []
    for phrase, sentence, get_value in _TRAINING_SETTINGS:
        if value := find_shared_value(stages, get_value):
            shared_phrases.append(phrase.format(value))
        else:
            sentences += describe_setting(sentence, stages, get_value)
    if shared_phrases:
        yield f"All stages used {join_words(shared_phrases)}."
    yield from sentences
    yield from describe_setting("A linear warm-up took {}.", stages, settings.describe_warmup)
    for name, sentence in _OPTIONAL_SETTINGS.items():
        yield from describe_setting(sentence, stages, partial(settings.describe_number, name=name))
    yield from describe_setting(
        "Training kept {}.", stages, lambda s: next(describe_freezing(s.identity["train"]), None)
    )
    for sentence, get_value in (
        ("The loss was {}.", partial(losses.describe_loss, task_table=task_table)),
        (
            "Classes were weighted {}.",
            partial(losses.describe_class_weights, task_table=task_table),
        ),
        ("To counter forgetting, we added {}.", losses.describe_replay),
        (
            "After every epoch we scored the validation split, and kept the checkpoint with {}.",
            partial(losses.describe_selection, task_table=task_table),
        ),
    ):
        yield from describe_setting(sentence, stages, get_value)


def _describe_stage_tasks(data: ReportData) -> Iterator[str]:
    """Yield the tasks of each stage whose name is not its task's."""
    stages = (stage for runs in data.runs_by_arm.values() for stage in runs[0].stages)
    for name, *task_names in dict.fromkeys((s.name, *s.task_names.values()) for s in stages):
        if task_names[1:]:
            yield f"The {name} stage trained the tasks {join_words(task_names)} at once."
        elif task_names != [name]:
            yield f"The {name} stage trained the {join_words(task_names)} task."


def _describe_seeds(data: ReportData) -> Iterator[str]:
    seeds = data.seeds
    is_range = len(seeds) > 2 and seeds == list(range(seeds[0], seeds[0] + len(seeds)))
    values = f"{seeds[0]} to {seeds[-1]}" if is_range else join_words(map(str, seeds))
    subject = "Each arm" if len(data.runs_by_arm) > 1 else "The arm"
    yield f"{subject} was trained with {pluralize(len(seeds), 'random seed')} ({values})."
    if fold_count := data.results.manifest.fold_count:
        sentence = "Each seed used one fold, and the seeds took the folds in turn"
        if len(seeds) < fold_count:
            sentence += f", so that only {len(seeds)} of the {fold_count} folds were run"
        yield f"{sentence}."
    if len(data.runs_by_arm) > 1:
        yield (
            "The seed, and not the arm, determined a task's initial head, its batch order and its "
            "augmentations, so that the arms are paired."
        )


def _has_linear_head(stage: ArmStage, task_table: Mapping[str, Task]) -> bool:
    return any(
        task.target_type != TargetType.MASK for task in settings.list_tasks(stage, task_table)
    )


def _describe_heads(data: ReportData, stages: Sequence[ArmStage]) -> Iterator[str]:
    task_table = data.results.task_table
    plugin_names = data.results.manifest.plugins.tasks
    tasks = dict.fromkeys(t for stage in stages for t in settings.list_tasks(stage, task_table))
    built_in_tasks = [task for task in tasks if task.name not in plugin_names]
    if any(isinstance(task, CascadedClassificationTask) for task in built_in_tasks):
        yield "A linear layer mapped the mean of the last feature map to a logit for each class."
        terms = (term for stage in stages for term in losses.list_terms(stage, task_table))
        if any(task and task.target == BINARY_LABEL for task, _, _ in terms):
            yield "A second one mapped those to two logits, for negative and positive."
    if any(task.target_type == TargetType.LABEL_SET for task in built_in_tasks):
        yield "A linear layer mapped the mean of the last feature map to a logit for each finding."
    if custom_names := [task.name for task in tasks if task.name in plugin_names]:
        yield f"Custom code defined the head and the target of {join_words(custom_names)}."
