from hypothesis import given
from hypothesis import strategies as st

from tidegate.bus.connection import Bus
from tidegate.bus.profile import Profile
from tidegate.client import blocking
from tidegate.wire import subjects

awkward = st.lists(st.sampled_from([b"\r\n", b"MSG a 1 2", b"\xff", b" ", b"x"])).map(b"".join)
messages = st.tuples(st.sampled_from([b"", b"r", b"\xff\x0c"]), awkward, awkward)


@given(st.lists(messages), st.integers(1, 64))
def test_messages_are_read_whole_however_the_stream_is_cut(sent, size):
    stream = b""
    for reply, header, body in sent:
        sizes = [len(header), len(header + body)] if header else [len(body)]
        words = [b"HMSG" if header else b"MSG", b"s", b"1", reply, *(b"%d" % n for n in sizes)]
        stream += b" ".join(filter(None, words)) + b"\r\n" + header + body + b"\r\n+OK\r\n"
    bus, received = Bus(Profile("")), []
    bus.listeners[b"1"] = lambda _, *message: received.append(message)
    for at in range(0, len(stream), size):
        blocking.run(bus._ps.parse(stream[at : at + size]))
    assert received == sent


@given(st.text(min_size=1))
def test_any_session_id_is_one_token_and_can_be_read_back(session):
    subject = subjects.log("t", session)
    assert subject.count(".") == 3 and subject.isascii() and subject.isprintable()
    assert not set(subject) & set("*> ")
    assert subjects.session_of(subject) == session
