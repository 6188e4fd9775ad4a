"""Building the `Stage`s of an order from its resolved settings and its data."""

from collections.abc import Sequence

from ..data.common.hashing import hash_value
from ..trainables.stage import Stage
from ..trainables.stage_parts import StageData
from ..trainables.store.manifest import ArmDataRecord, StageRecord
from .earlier_tasks import AncestorFields, OrderEntry, resolve_earlier_tasks
from .plan_cache import PlanCache
from .spec.schema import ResolvedStage


class StageBuilder:
    def __init__(self, cache: PlanCache, stage_names: dict[str, str]) -> None:
        """`stage_names` has the first name of each stored stage, by key, and is added to."""
        self._cache = cache
        self._stage_names = stage_names

    def build_stages(self, resolved_stages: Sequence[ResolvedStage], seed: int) -> list[Stage]:
        """Return the stages of a whole order, each with the previous one as its parent."""
        order: list[OrderEntry] = []
        for resolved in resolved_stages:
            parent = order[-1].stage if order else None
            stage = self._build_stage(resolved, seed, parent, AncestorFields())
            fields = resolve_earlier_tasks(
                [*order, OrderEntry(resolved, stage)],
                is_last=len(order) + 1 == len(resolved_stages),
                cache=self._cache,
            )
            if any(fields):
                stage = self._build_stage(resolved, seed, parent, fields)
            # The name is not part of the key, so a renamed stage must keep its first directory.
            name = self._stage_names.setdefault(stage.key, resolved.name)
            if name != resolved.name:
                stage = stage.model_copy(update={"name": name})
            order.append(OrderEntry(resolved, stage))
        return [entry.stage for entry in order]

    def build_stage_record(self, entry: OrderEntry) -> StageRecord:
        """Return the manifest's record of one stage."""
        resolved = entry.resolved
        task_names = {}
        split_ids = {}
        base_split_ids = {}
        for prefix, task in entry.metric_tasks.items():
            task_names[prefix] = task.name
            split_ids[task.name] = self._cache.get_scored_split_ids(resolved, task)
            base_split_ids |= self._cache.map_base_split_ids(resolved, task)
        directory_name = entry.stage.directory_name
        return StageRecord(resolved.name, directory_name, task_names, split_ids, base_split_ids)

    def build_arm_data_record(
        self, resolved_stages: Sequence[ResolvedStage], stages: Sequence[Stage]
    ) -> ArmDataRecord:
        """Return the manifest's record of the `data` settings of one arm."""
        first_stage = resolved_stages[0]
        settings = [
            [self._cache.get_dataset_name(resolved)]
            + [stage.hash_inputs[section] for section in ("task", "model", "train")]
            for resolved, stage in zip(resolved_stages, stages, strict=True)
        ]
        return ArmDataRecord(
            image_size=first_stage.image_size,
            train_fraction=first_stage.train_fraction or 1.0,
            other_settings=hash_value(settings),
            train_counts={
                source["name"]: source["splits"]["train"]
                for source in self._cache.get_variant(first_stage).summarize_sources()
                if "train" in source["splits"]
            },
        )

    def _build_stage(
        self, resolved: ResolvedStage, seed: int, parent: Stage | None, fields: AncestorFields
    ) -> Stage:
        shared_tasks = [earlier.task for earlier in fields.earlier_tasks if earlier.shares_batch]
        train, validation = self._cache.get_training_splits(resolved, shared_tasks)
        schema = train.target_schema
        digests = self._cache.get_model_digests(resolved.model)
        return Stage(
            name=resolved.name,
            task=resolved.task,
            model=resolved.model,
            train=resolved.train,
            data=StageData(
                train=train.id,
                validation=validation.id,
                image_size=resolved.image_size,
                classes=train.classes,
                positive=train.positive,
                intensity_range=train.cache.intensity_range,
                findings=schema.findings or None,
                mask_coding=schema.mask_coding if len(schema.mask_coding.classes) > 1 else None,
                scalar_moments=schema.scalar_moments or None,
                train_fraction=resolved.train_fraction,
            ),
            model_files=digests.files,
            model_imports=digests.imports,
            plugins=self._cache.plugins,
            seed=seed,
            parent=parent,
            **fields._asdict(),
        )
