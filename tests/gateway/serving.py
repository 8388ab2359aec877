"""A gateway in the test's own process."""

import asyncio
import contextlib
from pathlib import Path

import httpx

from tidegate.bus.profile import Profile, find_profile
from tidegate.deploy.settings import login_name
from tidegate.gateway.app import Gateway
from tidegate.gateway.settings import GatewaySettings


@contextlib.asynccontextmanager
async def serving(nats_url, **settings):
    """An HTTP client of a new gateway, which is its `.gateway`. Its address is `.gateway.url`."""
    gateway = Gateway(GatewaySettings(Profile(nats_url), port=0, **settings))
    gateway.capture_signals = contextlib.nullcontext
    task = asyncio.create_task(gateway.serve([gateway.listener]))
    try:
        async with httpx.AsyncClient(base_url=gateway.url, timeout=90, trust_env=False) as http:
            http.gateway = gateway
            yield http
    finally:
        gateway.should_exit = True
        await task


def basic(path):
    """The HTTP Basic credentials of a profile."""
    me = find_profile(path)
    keys = me.nkey_file or me.creds_file
    return login_name(me.tenant, me.principal), Path(keys).read_text() if keys else me.password
