import os
import signal
import subprocess

import pytest
from hypothesis import HealthCheck, settings

import tidegate

pytest_plugins = [
    "tests.cli_fixtures",
    "tests.stack_fixtures",
    "tests.audit.browser",
    "tests.guard.office",
    "tests.labels.fixtures",
]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_configured_service(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    for name in [name for name in os.environ if name.startswith("TIDEGATE_")]:
        monkeypatch.delenv(name)


@pytest.fixture(params=["embedded", "nats"])
def profile(request, monkeypatch, no_configured_service):
    """Runs a test on both transports: the agent's profile, also in the environment, or None."""
    if request.param == "embedded":
        return None
    path = request.getfixturevalue("stack").agent
    monkeypatch.setenv("TIDEGATE_PROFILE", str(path))
    return path


@pytest.fixture
async def client(profile):
    async with tidegate.connect(profile, embedded=profile is None) as connected:
        yield connected


@pytest.fixture
async def approver(client, profile):
    """A second principal, who holds the `approver` role."""
    if profile is None:
        yield client
    else:
        async with tidegate.connect(profile.with_name("operator.toml")) as connected:
            yield connected


@pytest.fixture
def certificate(tmp_path):
    def make(name):
        cert, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        command = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run([*command.split(), *names, "-out", cert, "-keyout", key], check=True)
        return cert, key

    return make


def pytest_sessionstart():
    """A shell's background job ignores Ctrl-C, and so would each command that a test interrupts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
