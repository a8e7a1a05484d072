import pytest
from support import since

import ortkit


@pytest.fixture
def kernel():
    """Skips where ortkit's kernel cannot be used at all."""
    since(17)
    if not ortkit.load_runtime().compiled:
        pytest.skip("the twin has no kernel for trees")
