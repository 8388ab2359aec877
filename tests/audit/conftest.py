import pytest

from tidegate.audit.page.render import render_page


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
