"""A replay or a case has only the digest of a secret, and says so."""

import pytest

from tests.audit.logbook import ALLOW, Logbook, check_id
from tidegate.audit.cases import case_files
from tidegate.engine.sealing import Secrecy
from tidegate.engine.session import SessionState
from tidegate.errors import InvalidRequest
from tidegate.wire.guard import GuardSettings
from tidegate.wire.operations import Protect

CALL = "get", {"headers": {"Authorization": "Bearer test-12345"}}
ONCE = 'Unauthorized(i) :- Actions(i, $CallTool("next", _)), !PriorCall(_, "get", _).\n'
TEST_KEYS = 'Unauthorized(i) :- Actions(i, $CallTool("get", a)), !contains("Bearer test-", a).\n'


@pytest.mark.parametrize("asks", [False, True])
def test_an_answer_that_differs_on_a_digest_is_no_change_and_causes_none(asks):
    asking = '// @ask\nUnauthorized(i) :- Actions(i, $CallTool("get", _)).' * asks
    book = Logbook().open(ALLOW + ONCE + TEST_KEYS + asking)
    if asks:
        book.review(book.check(*CALL))
    assert book.check(*CALL) and book.check("next")
    *sealed, last = book.replay()
    assert [each.doubtful.verdict for each in sealed] == ["deny"] * (1 + asks)
    assert not any(each.changed for each in (*sealed, last)) and last.doubtful is None


def test_a_case_says_that_it_has_digests_or_that_they_do_not_suffice():
    def files(policy):
        book = Logbook().open(policy)
        decision, trail = book.check(*CALL), book.trail()
        return case_files(trail, trail.checked(check_id(decision)), "acme", {}, {})

    assert "with digests in place of its secrets" in "".join(files(ALLOW).values())
    with pytest.raises(InvalidRequest, match="only digests"):
        files(ALLOW + TEST_KEYS)


def test_an_ask_for_want_of_the_key_is_no_change():
    book = Logbook()
    book.tenant.secrecy = Secrecy.of("key", "acme", {})
    book._session = SessionState(book.tenant, book.id)
    book.open().apply(Protect("guard", GuardSettings()))
    book.record("Save a note", role="user")
    book.record("The key test-12345 is not right, so try again", result_of=CALL)
    assert book.check("save_note", {"text": "It failed"})
    (saved,) = book.replay()
    assert (saved.changed, saved.doubtful.verdict) == (False, "ask")
