import pytest
from helpers.ray_cluster import is_isolated


@pytest.fixture(autouse=True)
def require_isolation():
    if not is_isolated():
        pytest.skip("run these under tests/tools/with-slurm")
