"""Each quick test that spares a pattern its search must let through all that the pattern finds."""

import re
import weakref
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from tidegate.engine.guard.english import results
from tidegate.text import decoding, memo, urls


def texts(pieces):
    return st.lists(st.sampled_from([" ", "\n", *pieces.split()]), max_size=12).map("".join)


@settings(max_examples=1000)
@given(texts(r'evil com . 。 %2e &#46; \ / // : https mailto ]( ) [x]: src = " www. a.zip ?q'))
def test_no_link_is_skipped(text):
    found = list(urls.links(text))
    with patch.object(urls, "_MARK", re.compile("")):
        assert found == list(urls.links(text))


@settings(max_examples=1000)
@given(
    texts(
        "Password= pwd: ſecret= TOKEN= key: credentials= pin= sk- rk_ gho_ ghp_ ghs_ ghu_ "
        "github_pat_ glpat- xoxb- AKIA ASIA AIza eyJ PRIVATE KEY----- Bearer u:hunter22 @db/ "
        "a1b2c3d4e5f6g7h8i9"
    )
)
def test_no_secret_is_skipped(text):
    found = list(results.secrets_in(text))
    with patch.multiple(results, _ASSIGNED_MARKS=("",), _SHAPED_MARKS=("",)):
        assert found == list(results.secrets_in(text))


@given(
    st.text("abcé", min_size=7, max_size=9),
    st.sampled_from([" ", ":", ", ", "-"]),
    st.sampled_from(["", "0x"]),
)
def test_text_that_is_spread_out_is_read(word, gap, prefix):
    in_hex = gap.join(f"{prefix}{byte:02x}" for byte in b"hello")
    for text, plain in ((" ".join(word), word), (in_hex, "hello")):
        assert plain in [each.text for each in decoding.decodings(text, thorough=True)]


def test_a_memo_keeps_no_long_text_and_few_short_ones():
    class Result:
        pass

    one, two = memo.memoized(lambda a: Result()), memo.memoized(lambda a, b: Result())
    assert one("a") is one("a") and two("a", "b") is two("a", "b") is not two("b", "a")
    long = "x" * 1_000
    made = weakref.ref(one(long)), weakref.ref(two("a", long))
    assert [each() for each in made] == [None, None]
    made = [weakref.ref(one(str(n))) for n in range(3 * memo.MAX_KEYS)]
    assert sum(each() is not None for each in made) <= memo.MAX_KEYS
