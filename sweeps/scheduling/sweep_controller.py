"""The phases of a sweep: the search if it has one, and then the comparison."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...analysis.results import Results
from ...data.common.atomic_io import write_json
from ...trainables.jobs import Job
from ...trainables.store import Store
from ...trainables.store.manifest import SweepManifest, write_manifest
from ..best_spec import build_best_spec
from ..history import archive_sweep, read_latest_manifest
from ..manifest_builder import build_manifest
from ..plan_log import log_plan_changes
from ..spec.writer import write_spec
from ..split_table import write_split_table
from ..sweep_plan import SweepPlan
from .controller import JobFailure
from .coordinator import JobCoordinator
from .seed_controller import SeedController

if TYPE_CHECKING:
    from ..search.controller import SearchController
    from ..search.space import ArmSearchSpace


class SweepController:
    def __init__(self, plan: SweepPlan, searches: Sequence["ArmSearchSpace"], store: Store) -> None:
        self.coordinator = JobCoordinator(store)
        self._plan = plan
        self._compared_plan = plan
        self._store = store
        self._search: SearchController | None = None
        self._comparison: SeedController | None = None
        self._archive: Store | None = None
        if searches:
            from ..search import controller  # imports Optuna

            self._search = controller.SearchController(searches, store)
            self.coordinator.add_controller(self._search)
        if not self._search or self._search.is_finished:
            self._start_comparison()

    @property
    def has_work(self) -> bool:
        return len(self.coordinator.scheduler) > 0 or not self._comparison

    @property
    def notes(self) -> list[str]:
        return [*self._plan.notes, *(self._search.notes if self._search else ())]

    @property
    def failures(self) -> list[JobFailure]:
        """Without those that only made a trial infeasible, or hit a seed that does not count."""
        excused_ids = self._search.excused_job_ids if self._search else ()
        counted_seeds = self._comparison.seeds if self._comparison else self._plan.seeds
        spare_seeds = set(self._plan.seeds) - set(counted_seeds)
        return [
            failure
            for job_id, failure in self.coordinator.scheduler.failures.items()
            if job_id not in excused_ids and failure.job.stage.seed not in spare_seeds
        ]

    def set_worker_count(self, worker_count: int) -> None:
        if self._search and not self._comparison:
            self._search.set_worker_count(worker_count)
            self.advance_sweep()

    def advance_sweep(self) -> None:
        """Poll the controllers after an event, and start the comparison once the search ends."""
        self.coordinator.poll_controllers()
        if self._search and not self._comparison and self._search.is_finished:
            self._start_comparison()
            self.write_sweep_files()

    def estimate_upcoming_work(self) -> tuple[int, int]:
        """Return about how many stages and epochs are not submitted yet."""
        if self._search and not self._comparison:
            return self._search.estimate_upcoming_work()
        return 0, 0

    def build_manifest(self) -> SweepManifest:
        seeds = self._comparison.seeds if self._comparison else ()
        manifest = build_manifest(self._compared_plan, seeds)
        search = self._plan.spec.search
        manifest.plan["search"] = search.model_dump(mode="json") if search else None
        return manifest

    def archive_results(self, job: Job) -> str:
        """Keep the results from before `job` replaced a stage's weights, and return a note."""
        if job.stage.seed < 0:
            return (
                f"{job.title} was trained again and has other weights than before. Finished trials "
                "keep the values that they got from the earlier ones."
            )
        self._archive = self._archive or archive_sweep(self._store)
        return (
            f"{job.title} was trained again and has other weights than before, so its scores and "
            f"later stages are redone. The earlier results are in {self._archive.root}, and the "
            f"earlier models in {self._store.replaced_directory}."
        )

    def write_sweep_files(self) -> None:
        """Write the manifest, the specs and the tables, logging any change of the plan."""
        store = self._store
        manifest = log_plan_changes(self.build_manifest(), read_latest_manifest(store), store)
        self._restore_stage_identities(manifest)
        write_manifest(store, manifest)
        write_spec(self._plan.resolved_spec, store.spec_path)
        if self._search:
            self._search.write_summary()
            if self._comparison:
                write_spec(build_best_spec(self._compared_plan), store.best_spec_path)
            else:
                store.best_spec_path.unlink(missing_ok=True)  # an earlier search's, now archived
        write_split_table(self._compared_plan, store.splits_path)
        Results(store, manifest).write_tables()

    def _start_comparison(self) -> None:
        if self._search:
            spec = self._search.build_winner_spec()
            self._compared_plan = SweepPlan(spec, self._store, base=self._plan)
        self._comparison = SeedController(self._compared_plan, self._store)
        self.coordinator.add_controller(self._comparison)
        self.coordinator.poll_controllers()

    def _restore_stage_identities(self, manifest: SweepManifest) -> None:
        for run in manifest.runs:
            for stage in self._compared_plan.get_stages(run.arm, run.seed):
                files = self._store.get_stage_files(stage.directory_name)
                if files.result_path.exists() and not files.identity_path.exists():
                    write_json(files.identity_path, stage.hash_inputs)
