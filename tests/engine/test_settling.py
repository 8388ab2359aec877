"""Saying that an allowed call had no effect."""

import pytest

from tests.audit.logbook import ALLOW, Logbook
from tidegate import InvalidRequest
from tidegate.engine.history import Caller

NO_SENDING = f'{ALLOW}Unauthorized(i) :- Actions(i, a), IsTool(a, "send").\n'


def test_only_the_principal_that_made_a_check_settles_it():
    book, helper = Logbook().open(share_with=("helper",)), Caller("acme", "helper")
    allowed = book.check("pay", caller=helper)
    with pytest.raises(InvalidRequest, match="only the principal that made"):
        book.settle(allowed)
    book.settle(allowed, caller=helper)


@pytest.mark.parametrize("ran", [True, False])
def test_a_call_is_settled_once_and_a_retry_is_no_second_time(ran):
    book = Logbook().open()
    allowed = book.check("pay")
    book.settle(allowed, ran)
    book.reload()
    book.apply(book.events[-1].operation)
    assert len(book.events) == 3
    with pytest.raises(InvalidRequest, match="settled already"):
        book.settle(allowed)


def test_only_an_allow_is_settled():
    book = Logbook().open(NO_SENDING)
    with pytest.raises(InvalidRequest, match="is 'deny', not an allow"):
        book.settle(book.check("send"))
