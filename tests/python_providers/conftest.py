import pytest
from support import since

import ortkit


@pytest.fixture(autouse=True)
def where_they_work(request):
    if "refused" not in request.node.name:
        since(23)
        if not ortkit.load_runtime().compiled:
            pytest.skip("needs the compiled path")
