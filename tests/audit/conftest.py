import pytest

from tests.audit.browser import BROWSERS, installed, open_browser
from tidegate.audit.page.render import render_page


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    if not installed(request.param):
        pytest.skip(f"needs {request.param} and its driver")
    with open_browser(request.param) as opened:
        yield opened


@pytest.fixture
def show(browser, tmp_path):
    """Load a logbook's page. It must load with no error."""

    def load(book, fragment="", **window):
        path = tmp_path / "session.html"
        path.write_text(render_page(book.trail()), "utf-8")
        browser.load(path.as_uri() + fragment, **window)
        assert browser.problems() == []
        return path

    return load
