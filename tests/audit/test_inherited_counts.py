from tests.audit.test_witnesses import DENIES
from tests.provenance.test_origins import reading


def test_a_rule_that_inherited_results_also_fit_gives_its_reason_once():
    book = reading(DENIES, "read_mail", after=[("read_mail", {})])
    (reason,) = book.check("send").reasons
    assert [item.among for item in reason.evidence] == [2]
