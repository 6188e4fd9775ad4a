"""Which failures `RetryPolicy` retries, and how often."""

import pytest

from stagesweep.sweeps.scheduling.retry_policy import RetryPolicy
from stagesweep.trainables.store.records import FailureKind

JOB_ID = ("key",)
TRANSIENT_KINDS = [FailureKind.WORKER_DIED, FailureKind.MISSING_WEIGHTS, FailureKind.IO_ERROR]


def count_retries(policy, kind=FailureKind.WORKER_DIED, job_id=JOB_ID, has_lost_node=False):
    """Record failures until the policy allows no retry, and return the retry count."""
    for retry_count in range(1000):
        if not policy.record_failure(job_id, kind, has_lost_node):
            return retry_count
    raise AssertionError("the policy retries indefinitely")


@pytest.mark.parametrize("kind", FailureKind)
def test_record_failure_retries_only_transient_failures_and_only_twice(kind):
    assert count_retries(RetryPolicy(), kind) == (2 if kind in TRANSIENT_KINDS else 0)


def test_record_failure_counts_all_kinds_together_and_each_job_separately():
    policy = RetryPolicy()
    assert [policy.record_failure(JOB_ID, kind) for kind in TRANSIENT_KINDS] == [True, True, False]
    assert count_retries(policy, job_id=(*JOB_ID, "split")) == 2


def test_record_failure_counts_32_lost_nodes_as_one_failure():
    assert count_retries(RetryPolicy(), has_lost_node=True) == 3 * 32 - 1


@pytest.mark.parametrize(("epoch", "expected_retry_count"), [(4, 0), (5, 0), (6, 2)])
def test_record_epoch_resets_the_count_only_for_a_new_epoch(epoch, expected_retry_count):
    policy = RetryPolicy()
    policy.record_epoch(JOB_ID, 5)
    for _ in range(2):
        assert policy.record_failure(JOB_ID, FailureKind.WORKER_DIED)

    policy.record_epoch(JOB_ID, epoch)

    assert count_retries(policy) == expected_retry_count
