"""No call hangs, whatever has become of its client's loop or of its process's other threads."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tidegate
from tests.stacks import pause, resume
from tests.worker.support import TAINT, secret, verdict
from tidegate.client import blocking
from tidegate.client.admin import Admin

# A client whose loop has gone cannot close its first socket.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture
def loop():
    made = asyncio.new_event_loop()
    yield made
    made.run_until_complete(asyncio.sleep(0.05))  # in which a closed client disconnects
    made.close()


def test_a_client_whose_loop_is_not_running_still_answers(stack, loop):
    client = tidegate.connect(stack.agent)
    session = loop.run_until_complete(client.session(TAINT).open())
    with client, client.attach(session.id):
        tidegate.record("text", result_of=("secret", {"key": "k"}))
        assert not tidegate.check_tool_call("send", {"key": "k"})
        assert asyncio.run(verdict(session)) == loop.run_until_complete(verdict(session)) == "deny"


def test_an_operators_call_says_that_its_loop_is_not_running(stack, loop):
    client = tidegate.connect(stack.profile("operator"))
    loop.run_until_complete(client.__aenter__())
    with client, pytest.raises(tidegate.InvalidRequest, match="is not running"):
        blocking.run(Admin(client).policies())


@pytest.mark.parametrize("drive", [blocking.run, asyncio.run])
async def test_a_call_ends_by_its_deadline_while_its_loop_waits_for_it(stack, drive):
    async with tidegate.connect(stack.agent, timeout=1) as client:
        session = await client.session(TAINT).open()
        with ThreadPoolExecutor(1) as thread, pytest.raises(tidegate.Unavailable, match="blocked"):
            thread.submit(drive, secret(session)).result()
        with pytest.raises(tidegate.Unavailable, match="earlier record failed"):
            await verdict(session)


def test_a_call_ends_when_its_loop_stops_under_it(make_stack, loop):
    stack, sent = make_stack(), threading.Event()
    client = tidegate.connect(stack.agent, timeout=600)
    session = loop.run_until_complete(client.session(TAINT).open())

    async def until_sent():
        sent.set()
        while not client.transport._dispatcher._packets:
            await asyncio.sleep(0.01)

    pause(stack.workers[0])
    with client, ThreadPoolExecutor(1) as thread:
        call = thread.submit(lambda: sent.wait() and blocking.run(verdict(session)))
        loop.run_until_complete(until_sent())
        with pytest.raises(tidegate.Unavailable, match="has stopped"):
            call.result()
    resume(stack.workers[0])


FORKING = """
import os, signal, sys, threading, tidegate

USER = tidegate.Label(source={"user"}, visibility={"user"})
tidegate.set_role_labels({"user": USER, "assistant": USER})

def work(session_id, n):
    with tidegate.attach(session_id):
        tidegate.record("text", result_of=("secret", {"key": f"k{n}"}), wait=n % 2 == 0)
        assert not tidegate.check_tool_call("send", {"key": f"k{n}"})
    with tidegate.session(f"{sys.argv[1]} // {n % 50}"):
        assert tidegate.check_tool_call("send", {"key": "k"})
    tidegate.analyze_answer([{"role": role, "content": "a"} for role in ("user", "assistant")])

def busy(n):
    while not done:
        work(session.id, n := n + 3)

sys.setswitchinterval(1e-5)
with tidegate.session(sys.argv[1]) as session:
    done = work(session.id, 0)
    threads = [threading.Thread(target=busy, args=(n,)) for n in (1, 2)]
    for thread in threads:
        thread.start()
    codes = set()
    for n in range(1, 20):
        if not os.fork():
            signal.alarm(8)
            try:
                work(session.id, -n)
                os._exit(0)
            finally:
                os._exit(1)
        codes.add(os.wait()[1])
        if codes != {0}:
            break
    done = True
    for thread in threads:
        thread.join()
print(codes)
"""


def test_a_fork_during_other_threads_calls_leaves_the_child_working(profile):
    told = subprocess.check_output([sys.executable, "-c", FORKING, TAINT], env=os.environ)
    assert told == b"{0}\n"
