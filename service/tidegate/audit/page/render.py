"""A session as one HTML file that needs no network and can reach none."""

import re
from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from string import Template

import msgspec

from tidegate.audit.page.data import page_data
from tidegate.audit.trail import Trail

# ES modules, which the console loads as they are. Here they become one script, so no two of them
# may declare the same name.
SCRIPTS = tuple(
    f"{name}.js"
    for name in ("dom", "check", "lanes", "search", "detail", "timeline", "frame", "session")
)
STYLES = ("base.css", "check.css", "session.css")

_LINKAGE = re.compile(r"^import [^;]*;\n|^export ", re.MULTILINE)


def render_page(trail: Trail) -> str:
    """Recorded text reaches the page only as JSON, and its script only makes text nodes of it."""
    style = "\n".join(map(asset, STYLES))
    script = '"use strict";\n' + _LINKAGE.sub("", "\n".join(map(asset, (*SCRIPTS, "page.js"))))
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # With no "<" in it, nothing in the data can close its element or open a comment.
    data = msgspec.json.encode(page_data(trail)).decode().replace("<", "\\u003c")
    return Template(asset("page.html")).substitute(
        policy=policy, style=style, script=script, data=data
    )


def asset(name: str) -> str:
    return files("tidegate.audit.page").joinpath(name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
