import pytest


@pytest.fixture(scope="session")
def torch():
    """PyTorch, the oracle."""
    return pytest.importorskip("torch")
