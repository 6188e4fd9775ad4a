import weakref
from unittest import mock

import pytest
import torch

from stagesweep.trainables.fast_path.resident_store import ResidentStore

CPU = torch.device("cpu")


def create_value():
    return torch.zeros(1)


@pytest.fixture
def store():
    return ResidentStore(lambda _: 100)


def test_load_value_evicts_the_least_recently_used_value(store):
    values = {key: weakref.ref(store.load_value(key, 40, CPU, create_value)) for key in "abac"}
    assert [key for key, value in values.items() if value() is not None] == ["a", "c"]


def test_load_value_returns_an_evicted_value_that_is_still_referenced(store):
    value = store.load_value("a", 60, CPU, create_value)
    store.load_value("b", 60, CPU, create_value)
    assert store.load_value("a", 60, CPU, create_value) is value


def test_load_value_evicts_nothing_for_a_value_above_the_limit(store):
    value = weakref.ref(store.load_value("a", 60, CPU, create_value))
    assert store.load_value("b", 101, CPU, create_value) is None
    assert value() is not None


def test_load_value_returns_none_if_the_device_runs_out_of_memory(store):
    assert store.load_value("a", 60, CPU, mock.Mock(side_effect=torch.OutOfMemoryError)) is None
    assert store.load_value("a", 60, CPU, create_value) is not None


def test_load_value_creates_normal_tensors_in_inference_mode(store):
    with torch.inference_mode():
        assert not store.load_value("a", 1, CPU, create_value).is_inference()


@pytest.mark.gpu
def test_load_value_takes_at_most_a_third_of_the_free_memory(store):
    device = torch.device("cuda")
    with mock.patch("torch.cuda.mem_get_info", return_value=(150, 1000)):
        assert store.load_value("a", 51, device, create_value) is None
        assert store.load_value("a", 49, device, create_value) is not None
