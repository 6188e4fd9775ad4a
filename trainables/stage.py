"""A stage says what to train, and its key is a hash of exactly that.

Only what can change the weights is hashed. Runs with a common prefix therefore share it, and a
changed setting reaches only the stages that it affects.
"""

from collections import defaultdict
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from ..data.common.formatting import slugify
from ..data.common.hashing import derive_seed, hash_value
from ..data.targets import TargetType
from .metric_names import FINAL_SUFFIX
from .metrics import Metric
from .model_config import DEFAULT_DECODER, ModelConfig
from .plugins.references import Plugins, get_part_name, is_reference
from .plugins.task_table import load_task_table
from .stage_parts import DataSource, EarlierTask, HeadSpec, LossTerm, StageData, list_loss_terms
from .store.records import StageIdentity
from .tasks import STAGE_TASKS, Task
from .tasks.joint import JOINT_TASKS_WITH_FINDINGS
from .train_config import IMPLICIT_VALUES, FreezeConfig, TrainConfig

TRAINING_VERSION = 1
"""Increment this when the same settings would give other weights."""

LOSS_METRIC = "loss"
"""The value of `train.select` that selects the lowest validation loss."""

_LABEL_TYPES = (TargetType.CLASS_LABEL, TargetType.LABEL_SET)


class Stage(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    task: str
    """A key of `STAGE_TASKS`, or of `plugins.tasks`."""
    model: ModelConfig
    train: TrainConfig
    data: StageData
    model_files: dict[str, str] = {}
    """The digests of the model's `module`, `weights` and edited `imports`, not their paths."""
    model_imports: str | None = None
    """The digest of the files that `module` imports, whether or not the key has it."""
    plugins: Plugins = Plugins()
    """Those of the whole sweep. The key has only the ones that affect this stage's weights."""
    earlier_tasks: tuple[EarlierTask, ...] = ()
    """The tasks of ancestors that this stage replays or selects on."""
    replayable_names: tuple[str, ...] = ()
    """The keys of `train.replay` that name an earlier task, whatever their weight."""
    final_selection: tuple[str, ...] = ()
    """The `@final` entries of `train.select` that apply, as its validation record names them."""
    seed: int
    parent: "Stage | None" = None

    @cached_property
    def hash_inputs(self) -> StageIdentity:
        """The values that `key` hashes, as `stage.json` stores them."""
        return {
            "version": TRAINING_VERSION,
            "task": self.task,
            "model": self._dump_model() | self.model_files,
            "train": self._dump_train(),
            "data": self.data.model_dump(
                mode="json", exclude={"train_fraction"}, exclude_none=True
            ),
            "seed": self.seed,
            "parent": self.parent.key if self.parent else None,
        }

    @cached_property
    def key(self) -> str:
        return hash_value(self.hash_inputs)

    @property
    def backbone_digest(self) -> str:
        """Identifies the backbone's initial weights, which may be resampled for the image size."""
        model = self.model
        inputs = [model.backbone, model.pretrained, model.options, self.model_files]
        return hash_value([*inputs, self.data.image_size])

    @property
    def directory_name(self) -> str:
        return f"{slugify(self.name)}-{self.key}"

    @property
    def lineage(self) -> tuple["Stage", ...]:
        """The stages from the root down to this one."""
        return (*self.parent.lineage, self) if self.parent else (self,)

    @property
    def task_table(self) -> dict[str, Task]:
        """The built-in tasks and the sweep's plug-ins, with its plug-in metrics, by name."""
        return load_task_table(self.plugins)

    @property
    def tasks(self) -> tuple[Task, ...]:
        has_only_findings = bool(self.data.findings) and not self.data.classes
        return get_stage_tasks(self.task, self.task_table, has_only_findings)

    @property
    def loss_tasks(self) -> tuple[Task, ...]:
        """`tasks` and their auxiliary tasks, in the order of the table."""
        names = {each.name for task in self.tasks for each in (task, *task.auxiliary_tasks)}
        return tuple(task for task in self.task_table.values() if task.name in names)

    @property
    def trained_tasks(self) -> tuple[Task, ...]:
        """Those of `tasks` whose loss has a weight. The stage is selected and scored on these."""
        weighted_tasks = [term.task for term in self.loss_terms]
        return tuple(task for task in self.tasks if task in weighted_tasks)

    @property
    def loss_terms(self) -> list[LossTerm]:
        """The stage's own terms with a weight above 0, without replay."""
        return list_loss_terms(self.train, self.loss_tasks, self.data.positive)

    @property
    def loss_weights(self) -> dict[str, float]:
        return {term.name: term.weight for term in self.loss_terms}

    @property
    def sources(self) -> tuple[DataSource, ...]:
        """The stage's own data, and then that of each ancestor which it also reads."""
        own_index = len(self.lineage) - 1
        task_table = load_task_table(
            self.plugins.model_copy(update={"metrics": self._list_selected_plugin_metrics()})
        )
        selected_names = self._list_selected_metrics()
        task_table = {
            name: task.drop_secondary_metrics(selected_names[name])
            for name, task in task_table.items()
        }
        own_tasks = {task.name: task_table[task.name] for task in self.trained_tasks}
        sources = {own_index: DataSource(self.data, self.loss_terms, own_tasks, {})}
        for task in self.loss_tasks:
            sources[own_index].add_head(task)
        for earlier in self.earlier_tasks:
            ancestor = self.lineage[earlier.stage_index]
            index = own_index if earlier.shares_batch else earlier.stage_index
            source = sources.setdefault(index, DataSource(ancestor.data, [], {}, {}))
            source.tasks[earlier.prefix] = task_table[earlier.task]
            source.loss_terms.extend(earlier.select_terms(ancestor.loss_terms))
            if earlier.replay_weight:
                source.add_head(task_table[earlier.task])
        return tuple(sources.values())

    @property
    def training_sources(self) -> tuple[DataSource, ...]:
        """Those of `sources` with loss terms. Each gives a batch to every step."""
        return tuple(source for source in self.sources if source.loss_terms)

    @property
    def selection_metrics(self) -> list[str]:
        """The keys of the validation record whose mean selects the best epoch."""
        prefixes = {*STAGE_TASKS, *self.plugins.tasks, *(e.prefix for e in self.earlier_tasks)}
        names = []
        for name in self.train.select_names:
            if name.endswith(FINAL_SUFFIX):
                continue
            if name == LOSS_METRIC or name.partition(".")[0] in prefixes:
                names.append(name)
            else:
                names += [f"{task.name}.{name}" for task in self.trained_tasks[-1:]]
        return list(dict.fromkeys([*names, *self.final_selection])) or [
            f"{task.name}.{task.primary_metric}" for task in self.trained_tasks
        ]

    @property
    def balanced_target(self) -> str | None:
        """The target whose classes the sampler draws equally often: that of the finest task."""
        targets = [task.target for task in self.trained_tasks if task.target_type in _LABEL_TYPES]
        return targets[-1] if targets and self.train.sampler == "balanced" else None

    @property
    def heads(self) -> dict[str, HeadSpec]:
        """The heads that this stage trains, by name."""
        return {name: head for source in self.sources for name, head in source.heads.items()}

    @property
    def head_names(self) -> tuple[str, ...]:
        return tuple(self.heads)

    @property
    def checkpoint_heads(self) -> dict[str, HeadSpec]:
        """The heads in this stage's checkpoint: its own and those of its ancestors."""
        return {name: head for stage in self.lineage for name, head in stage.heads.items()}

    def has_target_type(self, target_type: TargetType) -> bool:
        return any(task.target_type == target_type for task in self.tasks)

    def get_metric(self, name: str) -> Metric:
        """Return the metric of a `<prefix>.<metric>` in the stage's validation record."""
        prefix, _, metric_name = name.partition(".")
        return self.task_table[self._get_task_name(prefix)].get_metric(metric_name)

    def uses_setting(self, name: str) -> bool:
        """Return whether the field `name` of `IMPLICIT_VALUES` can affect the weights."""
        if name == "momentum":
            return self.train.optimizer == "sgd"
        if name == "layer_decay":
            return self.train.freeze_config != FreezeConfig()
        if name == "sampler":
            return any(task.target_type in _LABEL_TYPES for task in self.trained_tasks)
        if name in ("label_smoothing", "focal_gamma", "tversky_beta"):
            return any(name in term.options for term in self.loss_terms)
        return True

    def derive_seed(self, purpose: str, epoch: int) -> int:
        """Return a seed that does not depend on the task's index in an order, which pairs arms."""
        occurrence = sum(stage.task == self.task for stage in self.lineage)
        return derive_seed(self.seed, purpose, self.task, occurrence, epoch)

    def disable_fast_path(self) -> Self:
        """Return a copy with `train.compile` off, which has the same key."""
        return self.model_copy(update={"train": self.train.model_copy(update={"compile": False})})

    def _get_task_name(self, prefix: str) -> str:
        return next((each.task for each in self.earlier_tasks if each.prefix == prefix), prefix)

    def _list_selected_metrics(self) -> defaultdict[str, set[str]]:
        """Return the names in `selection_metrics` by task name, without prefix or class."""
        selected = defaultdict(set)
        for name in self.selection_metrics:
            prefix, _, metric_name = name.partition(".")
            selected[self._get_task_name(prefix)].add(metric_name.partition(".")[0])
        return selected

    def _list_selected_plugin_metrics(self) -> dict[str, tuple[str, ...]]:
        selected = self._list_selected_metrics()
        return {
            task_name: used
            for task_name, references in self.plugins.metrics.items()
            if (used := tuple(r for r in references if get_part_name(r) in selected[task_name]))
        }

    def _dump_model(self) -> dict[str, Any]:
        values = self.model.model_dump(mode="json", exclude={"decoder"}, exclude_none=True)
        decoder = self.model.decoder
        if decoder and decoder != DEFAULT_DECODER and self.has_target_type(TargetType.MASK):
            values["decoder"] = get_part_name(decoder)
            if is_reference(decoder):
                values["decoder_code"] = self.plugins.digests[decoder]
        return values

    def _dump_train(self) -> dict[str, Any]:
        values = self.train.model_dump(
            mode="json", exclude=self._list_unhashed_settings(), exclude_none=True
        )
        values |= {"loss_weights": self.loss_weights, "select": self.selection_metrics}
        if freeze := self.train.freeze_config:
            values["freeze"] = freeze.model_dump()
        if self.earlier_tasks:
            values["earlier_tasks"] = [earlier._asdict() for earlier in self.earlier_tasks]
        references = [self.plugins.tasks.get(self.task, "")]
        references += [term.loss_name for term in self.loss_terms]
        for metric_references in self._list_selected_plugin_metrics().values():
            references += metric_references
        if digests := [self.plugins.digests[each] for each in references if is_reference(each)]:
            values["code"] = digests
        return values

    def _list_unhashed_settings(self) -> set[str]:
        """Return the fields of `train` that are hashed in resolved form, or have no effect."""
        train = self.train
        names = {"loss", "loss_weights", "select", "freeze", "replay"}
        names |= {"compile", "snapshots", "log_images"}
        if train.micro_batch_size == train.batch_size:
            names.add("micro_batch")
        if not self.has_target_type(TargetType.CLASS_LABEL):
            names.add("class_weights")
        if train.schedule != "exponential":
            names.add("lr_decay")
        if train.schedule != "cosine":
            names.add("lr_floor")
        for name, implicit_value in IMPLICIT_VALUES.items():
            if train.get_setting(name) == implicit_value or not self.uses_setting(name):
                names.add(name)
        return names


def get_stage_tasks(
    name: str, task_table: dict[str, Task], has_only_findings: bool
) -> tuple[Task, ...]:
    """Return the tasks of `task_table` behind a value of a stage's `task`."""
    if name in task_table:
        return (task_table[name],)
    tasks = JOINT_TASKS_WITH_FINDINGS if has_only_findings else STAGE_TASKS[name]
    return tuple(task_table[task.name] for task in tasks)
