import importlib
import os

import pytest


@pytest.fixture(scope="session")
def torch():
    """PyTorch, the oracle. Without it a test skips, except in CI, where it must run."""
    return (
        importlib.import_module("torch") if os.environ.get("CI") else pytest.importorskip("torch")
    )
