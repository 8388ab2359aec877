import pytest

from tests.gateway.serving import serving


@pytest.fixture
async def http(stack):
    async with serving(stack.url) as client:
        yield client
