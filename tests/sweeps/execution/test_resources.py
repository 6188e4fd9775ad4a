import pytest

from stagesweep.data import InputError
from stagesweep.sweeps.execution.resources import (
    NodeResources,
    TrialResources,
    allocate_trial_resources,
)
from stagesweep.sweeps.spec.schema import ResourcesConfig


def create_nodes(*counts):
    return [NodeResources(cpu_count, gpu_count) for cpu_count, gpu_count in counts]


@pytest.mark.parametrize(
    ("node_counts", "max_parallel_stages", "settings", "thread_count", "worker_count"),
    [
        pytest.param([(16, 0)], 1, {}, 16, 1, id="one stage gets all cores"),
        pytest.param([(16, 0)], 3, {}, 5, 3, id="cores are divided evenly"),
        pytest.param([(64, 0)], 100, {}, 8, 8, id="at most eight stages divide a node"),
        pytest.param([(2, 0)], 100, {}, 1, 2, id="at least one core"),
        pytest.param([(8, 0), (8, 0)], 3, {}, 4, 4, id="stages are divided among nodes"),
        pytest.param([(4, 0), (16, 0)], 2, {}, 4, 5, id="the smallest node sets the threads"),
        pytest.param([(0, 0), (8, 0)], 2, {}, 4, 2, id="a head without CPUs is ignored"),
        pytest.param([(16, 0)], 1, {"cpus_per_trial": 3}, 3, 5, id="cpus_per_trial"),
        pytest.param([(2, 0), (8, 0)], 9, {"cpus_per_trial": 4}, 4, 2, id="a node is too small"),
    ],
)
def test_allocate_trial_resources_divides_cpu_nodes(
    node_counts, max_parallel_stages, settings, thread_count, worker_count
):
    nodes = create_nodes(*node_counts)
    trial = allocate_trial_resources(ResourcesConfig(**settings), max_parallel_stages, nodes)
    assert trial == TrialResources(thread_count, cpus=thread_count, gpus=0)
    assert trial.count_workers(nodes) == worker_count


@pytest.mark.parametrize(
    ("node_counts", "settings", "expected", "worker_count"),
    [
        pytest.param([(24, 4)], {}, TrialResources(6, 6, 1), 4, id="one stage for each GPU"),
        pytest.param([(2, 0), (8, 2)], {}, TrialResources(4, 4, 1), 2, id="CPU nodes are ignored"),
        pytest.param([(8, 2), (8, 4)], {}, TrialResources(2, 2, 1), 6, id="the smallest share"),
        pytest.param([(2, 4)], {}, TrialResources(1, 0.5, 1), 4, id="more GPUs than cores"),
        ([(12, 2)], {"trials_per_gpu": 3}, TrialResources(2, 2, 0.3333), 6),
        ([(4, 1)], {"trials_per_gpu": 6}, TrialResources(1, 0.6666, 0.1666), 6),
        ([(8, 4)], {"cpus_per_trial": 4}, TrialResources(4, 4, 1), 2),
    ],
)
def test_allocate_trial_resources_divides_gpu_nodes(node_counts, settings, expected, worker_count):
    nodes = create_nodes(*node_counts)
    trial = allocate_trial_resources(ResourcesConfig(**settings), 1, nodes)
    assert trial == expected
    assert trial.count_workers(nodes) == worker_count


@pytest.mark.parametrize(
    ("node_counts", "message"),
    [
        ([], "No node of the Ray cluster has a CPU"),
        ([(0, 4)], "No node of the Ray cluster has a CPU"),
        ([(2, 0), (4, 0)], "cpus_per_trial is 8, but a node has only 4"),
        ([(64, 0), (4, 1)], "cpus_per_trial is 8, but a node has only 4"),
    ],
)
def test_allocate_trial_resources_rejects_a_cluster_without_enough_cpus(node_counts, message):
    with pytest.raises(InputError, match=message):
        allocate_trial_resources(ResourcesConfig(cpus_per_trial=8), 1, create_nodes(*node_counts))


@pytest.mark.parametrize(
    ("trial", "node_counts", "expected"),
    [
        (TrialResources(1, 1), [(2, 0)], "2 at a time, with 1 core each"),
        (TrialResources(2, 2), [(4, 0), (2, 0)], "3 at a time on 2 nodes, with 2 cores each"),
        (TrialResources(4, 4, 1), [(4, 1), (8, 0)], "1 at a time on 1 GPU, with 4 cores each"),
        (
            TrialResources(1, 1, 0.5),
            [(4, 2), (4, 2)],
            "8 at a time on 4 GPUs of 2 nodes, with 1 core each",
        ),
    ],
)
def test_describe_workers_counts_only_the_nodes_in_use(trial, node_counts, expected):
    assert trial.describe_workers(create_nodes(*node_counts)) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"trials_per_gpu": "auto"}, TrialResources(2, 2, 0.125)), ({}, TrialResources(16, 16, 1))],
)
def test_allocate_trial_resources_selects_trials_per_gpu_only_for_auto(settings, expected):
    nodes = create_nodes((16, 1))
    assert allocate_trial_resources(ResourcesConfig(**settings), 1, nodes, lambda _: 8) == expected
