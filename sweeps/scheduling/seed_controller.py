"""The comparison's runs: all seeds at once, or seed after seed until the stopping rule decides."""

from ...analysis.results import Results
from ...trainables.jobs import EpochResult, Job
from ...trainables.store import Store
from ..manifest_builder import build_manifest
from ..sweep_plan import SweepPlan
from .controller import Action, CancelJobs, JobFailure, JobGroup, SubmitJobs
from .coordinator import JobCoordinator


class SeedController:
    """A `Controller` with one group for each seed, whose priority is the seed's index."""

    def __init__(self, plan: SweepPlan, store: Store) -> None:
        self._plan = plan
        self._store = store
        self._groups: list[JobGroup] = []
        self._completed_groups: set[JobGroup] = set()
        self._has_failure = False
        self._tested_seed_count = 0
        self._decisive_seed_count: int | None = None

    @property
    def seeds(self) -> tuple[int, ...]:
        """The seeds that count. Those past a decision do not, however far they had trained."""
        return self._plan.seeds[: self._decisive_seed_count]

    def poll_actions(self, has_idle_worker: bool) -> list[Action]:
        """Submit the next seed if it is mandatory, or if a worker would otherwise idle."""
        plan = self._plan
        index = len(self._groups)
        if index == len(plan.seeds):
            return []
        if plan.min_seeds and index >= plan.min_seeds:
            is_idle = has_idle_worker or len(self._completed_groups) == index
            if self._decisive_seed_count or self._has_failure or not is_idle:
                return []
        self._groups.append(JobGroup(priority=index))
        jobs = [job for arm in plan.arms for job in plan.list_jobs(arm, plan.seeds[index])]
        return [SubmitJobs(self._groups[-1], jobs)]

    def handle_epoch(self, group: JobGroup, job: Job, result: EpochResult) -> list[Action]:
        return []

    def handle_group_end(self, group: JobGroup, failure: JobFailure | None) -> list[Action]:
        """Apply the stopping rule to the leading complete seeds, and cancel those past it."""
        if failure:
            self._has_failure = True
            return []
        self._completed_groups.add(group)
        min_seeds = self._plan.min_seeds
        if not min_seeds or self._decisive_seed_count:
            return []
        seed_count = self._count_leading_complete_seeds()
        if seed_count < min_seeds or seed_count <= self._tested_seed_count:
            return []
        self._tested_seed_count = seed_count
        manifest = build_manifest(self._plan, self._plan.seeds[:seed_count])
        self._decisive_seed_count = Results(self._store, manifest).count_decisive_seeds()
        if self._decisive_seed_count is None:
            return []
        return [CancelJobs(spare) for spare in self._groups[self._decisive_seed_count :]]

    def _count_leading_complete_seeds(self) -> int:
        for index, group in enumerate(self._groups):
            if group not in self._completed_groups:
                return index
        return len(self._groups)


def find_counted_seeds(plan: SweepPlan, store: Store) -> tuple[int, ...]:
    """Return the plan's seeds without those past a decision that the store's results reach."""
    controller = SeedController(plan, store)
    coordinator = JobCoordinator(store)
    coordinator.add_controller(controller)
    coordinator.poll_controllers()
    return controller.seeds
