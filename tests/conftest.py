from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """Public datasets that are kept beside the checkout, not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public datasets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def ray_instance():
    """One private Ray instance for all tests; commands run in-process join it."""
    from pipelines import cluster

    with cluster.connect():
        yield
