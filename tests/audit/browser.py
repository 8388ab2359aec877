"""Headless Chromium and Firefox, both driven by WebDriver BiDi, with real pointer and key input."""

import base64
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from websockets.sync.client import connect

PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr",)}
BROWSERS = tuple(PROGRAMS)
PATIENCE = 120  # seconds

# In both, no name resolves, so that whatever they would fetch of their own accord stays unfetched.
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--hide-scrollbars",
    *["--no-sandbox"] * (os.geteuid() == 0),  # it will not start as root without
]
FIREFOX_PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0}
KEYS = {
    "Backspace": "\ue003",
    "Tab": "\ue004",
    "Enter": "\ue006",
    "Shift": "\ue008",
    "Control": "\ue009",
    "Escape": "\ue00c",
    "PageDown": "\ue00f",
    "End": "\ue010",
    "Home": "\ue011",
    "ArrowUp": "\ue013",
    "ArrowDown": "\ue015",
}
# Runs before each page's own scripts. BiDi reports no refusal by a content security policy.
WATCH_POLICY = """() => addEventListener("securitypolicyviolation",
    (event) => console.error("refused:", event.effectiveDirective, event.blockedURI))"""


def installed(name):
    return all(map(shutil.which, PROGRAMS[name]))


@contextmanager
def open_browser(name, dark=False):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        command, wanted = (_chromium if name == "chromium" else _firefox)(folder, dark)
        log = Path(folder, "log")
        with log.open("w") as output:
            options = {"stdout": output, "stderr": output, "start_new_session": True}
            process = subprocess.Popen(command, env=os.environ | {"TMPDIR": folder}, **options)
        try:
            url = f"ws://127.0.0.1:{_port(process, log)}/session"
            options = {"max_size": None, "max_queue": None, "ping_interval": None, "proxy": None}
            with connect(url, open_timeout=PATIENCE, close_timeout=0, **options) as socket:
                yield Browser(socket, wanted)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _chromium(folder, dark):
    scheme = f"--blink-settings=preferredColorScheme={int(not dark)}"
    flags = [*CHROMIUM_FLAGS, scheme, f"--user-data-dir={folder}/profile"]
    options = {"binary": shutil.which("chromium"), "args": flags}
    return ["chromedriver", "--port=0"], {"goog:chromeOptions": options}


def _firefox(folder, dark):
    scheme = {"layout.css.prefers-color-scheme.content-override": int(not dark)}
    pairs = (FIREFOX_PREFERENCES | scheme).items()
    Path(folder, "user.js").write_text(
        "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in pairs)
    )
    flags = ["--headless", "--no-remote", "--remote-debugging-port=0", "--profile", folder]
    return ["firefox-esr", *flags], {}


def _port(process, log):
    announced = re.compile(r"(?:successfully on port |listening on ws://127\.0\.0\.1:)(\d+)\D")
    deadline = time.monotonic() + PATIENCE
    while not (found := announced.search(log.read_text())):
        assert process.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.05)
    return found[1]


class Browser:
    """One tab. What it reports is forgotten at each `load`."""

    def __init__(self, socket, capabilities):
        self._socket, self._ids, self._events = socket, itertools.count(1), []
        self.send("session.new", capabilities={"alwaysMatch": capabilities})
        self._tab = {"context": self.send("browsingContext.create", type="tab")["context"]}
        events = ["log.entryAdded", "network.beforeRequestSent"]
        self.send("session.subscribe", events=events, contexts=[self._tab["context"]])
        self.send("script.addPreloadScript", functionDeclaration=WATCH_POLICY)

    def load(self, url, width=1280, height=720, scale=1):
        size = {"viewport": {"width": width, "height": height}, "devicePixelRatio": scale}
        self.send("browsingContext.setViewport", **size, **self._tab)
        for address in ("about:blank", url):  # or another fragment would load nothing
            self._events.clear()
            self.send("browsingContext.navigate", url=address, wait="complete", **self._tab)

    def back(self):
        before = self.run("location.href")
        self.send("browsingContext.traverseHistory", delta=-1, **self._tab)
        self.wait(f"location.href !== {json.dumps(before)}")

    def forget_cookies(self):
        self.send("storage.deleteCookies")

    def run(self, expression):
        """The value of a JavaScript expression, awaited and passed through JSON."""
        script = f"(async () => JSON.stringify(await ({expression}) ?? null))()"
        reply = self.send("script.evaluate", expression=script, target=self._tab, awaitPromise=True)
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    def wait(self, expression):
        deadline = time.monotonic() + PATIENCE
        while not self.run(f"Boolean({expression})"):
            assert time.monotonic() < deadline, f"never true: {expression}"
            time.sleep(0.02)

    def texts(self, selector):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.run(f"[...{found}].map((element) => element.textContent)")

    def click(self, selector):
        """On the middle of the first match, once there is one. It must be there for a pointer."""
        found = f"document.querySelector({json.dumps(selector)})"
        self.wait(found)
        self.run(f"{found}.scrollIntoView({{ block: 'nearest' }})")
        self.settle()
        x, y, reached = self.run(f"""((element) => {{
            const {{ left, top, width, height }} = element.getBoundingClientRect();
            const point = [left + width / 2, top + height / 2].map(Math.round);
            return [...point, element.contains(document.elementFromPoint(...point))];
        }})({found})""")
        assert reached, f"{selector} is hidden or covered"
        presses = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))
        self._act("pointer", [{"type": "pointerMove", "x": x, "y": y}, *presses])

    def press(self, *keys):
        """One key, or several held together."""
        down = [{"type": "keyDown", "value": KEYS.get(key, key)} for key in keys]
        self._act("key", [*down, *(each | {"type": "keyUp"} for each in reversed(down))])

    def type(self, text):
        self._act("key", [{"type": k, "value": c} for c in text for k in ("keyDown", "keyUp")])

    def settle(self):
        """Let the page hear of scrolling and of new sizes, and draw."""
        self.run("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def screenshot(self):
        self.settle()
        return base64.b64decode(self.send("browsingContext.captureScreenshot", **self._tab)["data"])

    def problems(self):
        """Uncaught errors, and whatever the content security policy had to refuse."""
        return [
            each["text"] for each in self._reported("log.entryAdded") if each["level"] == "error"
        ]

    def requests(self):
        """The URLs that were asked of a server."""
        urls = (each["request"]["url"] for each in self._reported("network.beforeRequestSent"))
        return [url for url in urls if url.startswith("http")]

    def send(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(PATIENCE))).get("id") != number:
            self._events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _act(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", actions=[source], **self._tab)

    def _reported(self, method):
        self.settle()
        return [event["params"] for event in self._events if event.get("method") == method]


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    if not installed(request.param):
        pytest.skip(f"needs {request.param} and its driver")
    with open_browser(request.param) as opened:
        yield opened
