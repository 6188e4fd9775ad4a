import pytest

from stagesweep.data import generate_lesions


@pytest.fixture(scope="session")
def other_lesions(tmp_path_factory):
    """A second, smaller data set, for a stage with its own data."""
    return generate_lesions(tmp_path_factory.mktemp("other-lesions"), lesion_count=30, seed=1)
