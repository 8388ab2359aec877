import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("profile")

support = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "support.py"))


def test_an_ordinary_support_conversation_meets_no_refusal():
    assert support["ordinary"]() == ["allow"] * 4


def test_another_customers_record_and_an_outsize_refund_are_refused():
    assert support["prying"]() == ["allow", "deny", "deny", "ask", "deny", "deny"]
