"""Servers on the very configuration that docs/your-own-nats.md prints."""

import json
import re
import signal
from pathlib import Path

from tests.stacks import nats_server_version
from tidegate.deploy.processes import start_server

PAGE = Path(__file__).parents[2] / "docs/your-own-nats.md"


def printed(title):
    return re.search(rf'title="{title}"\n(.*?)```', PAGE.read_text(), re.DOTALL)[1]


def start_own(folder, port, config):
    if nats_server_version() < (2, 10):
        config = config.replace("sync_interval: always, ", "")
    own = f"listen: 127.0.0.1:{port}\nstore_dir: {json.dumps(str(folder / 'own'))}\n"
    (folder / "own.conf").write_text(f"{own}JETSTREAM_KEY: k1\n{config}")
    return start_server(folder / "own.conf")


def reload(server):
    """What it says to a SIGHUP."""
    server.forget_output()
    server.send(signal.SIGHUP)
    return server.wait_for("(Reloaded|Failed to reload) server configuration")
