from importlib import import_module

import pytest

import tidegate
from tests.integrations.world import FRAMEWORKS, Spy, World


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return import_module(f"tests.integrations.drivers.{request.param}")


@pytest.fixture
def world():
    return World()


@pytest.fixture
def spy():
    return Spy(tidegate.connect(embedded=True))


@pytest.fixture
def chat(framework, world):
    return framework.Chat(world, "chat 1.*>")


@pytest.fixture
def gate(framework, spy):
    return lambda **options: framework.Gate(client=spy.client, **options)
