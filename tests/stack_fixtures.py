"""Real NATS servers and workers for the tests."""

import pytest

from tests.stacks import Rig, nats_server_version
from tidegate.worker.storage.streams import OLDEST_CLUSTER

# `stack.profile("billing")`, `stack.profile("agent", "other")` and so on name their profiles.
TENANTS = {
    "default": {"agent": [], "billing": [], "operator": ["admin", "approver"]},
    "other": {"agent": [], "operator": ["admin", "approver"]},
    "floored": {"agent": [], "operator": ["admin", "approver"]},
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that use a server, for `make test-current`."""
    for item in items:
        over_nats = hasattr(item, "callspec") and item.callspec.params.get("profile") == "nats"
        if over_nats or {"stack", "make_stack", "bare_server", "keep"} & {*item.fixturenames}:
            item.add_marker("service")


def pytest_configure(config):
    config.addinivalue_line("markers", "service: runs against a real nats-server")


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """One server and two workers, shared by every test of this process, so break nothing here.

    Set a floor only on the tenant "floored", and clear it afterwards.
    """
    shared = Rig(tmp_path_factory.mktemp("stack"), workers=2, tenants=TENANTS).start()
    yield shared
    shared.kill()


@pytest.fixture
def make_stack(tmp_path_factory):
    """Starts private stacks, with `Rig`'s options and by default one worker.

    With `nodes=3` the test is skipped where nats-server is too old for a cluster.
    """
    made = []

    def make(*, folder=None, **options):
        if options.get("nodes", 1) > 1 and nats_server_version() < OLDEST_CLUSTER:
            pytest.skip("the nats-server on PATH is too old to run as a cluster")
        options = {"workers": 1, "tenants": TENANTS} | options
        made.append(Rig(folder or tmp_path_factory.mktemp("private"), **options))
        return made[-1].start()

    yield make
    for private in made:
        private.kill()
