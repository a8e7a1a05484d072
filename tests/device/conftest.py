import pytest
from support import need_webgpu


@pytest.fixture(scope="session", autouse=True)
def _webgpu():
    need_webgpu()
