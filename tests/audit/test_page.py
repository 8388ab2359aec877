import json
import random

import pytest

from tests.audit.logbook import Logbook, check_id, conversation
from tests.audit.test_outcomes import eventful
from tidegate.wire.decision import Span

MARKUP = '</script><!--<script>document.title = "ran"</script><img src="x.png" onerror="1"> $data'
SCROLLER = "document.querySelector('.scroller')"
SELECTED = '.row[aria-selected="true"] .name'


def test_it_opens_on_the_denied_call_with_its_evidence_and_path(browser, show):
    show(conversation(6, "latest"))
    assert browser.texts(".detail h2") == ["Deniedsend_mail"]
    assert browser.texts(".detail blockquote mark") == ["eve@evil.test"]
    assert browser.texts(".path .name") == ["read_mail", "Model", "read_mail", "Model", "send_mail"]
    assert browser.texts(".tally button") == ["2allowed", "0asked", "1denied"]
    lit = browser.texts(".row:has(.edge.lit) .name")
    assert lit == ["read_mail", "Model", "read_mail", "read_mail", "Model", "send_mail"]


def test_an_ask_shows_its_question_and_its_spans_in_the_call(browser, show):
    book = Logbook().open()
    message = book.record("Read this", result_of=("read", {}))
    book.check("send", {"mail": {"body": '😀 "See" evil.test now'}})
    book.blame(message)
    book.reword(question=MARKUP, param="mail.body", spans=(Span(8, 17),))
    show(book)
    assert browser.texts(".reason .note") == [f"Decide: {MARKUP}"]
    assert browser.texts(".arguments mark") == ["evil.test"]


def test_recorded_text_stays_text_wherever_it_is_shown(browser, show):
    book = Logbook(MARKUP).open(entity=MARKUP)
    call = (MARKUP, {MARKUP: MARKUP})
    message = book.record(MARKUP, result_of=call, agent=MARKUP, metadata={"note": MARKUP})
    book.record(MARKUP, role="llm", tool_calls=[call])
    book.check(*call)
    book.blame(message, (0, 20), text=MARKUP)
    show(book)
    assert browser.texts("h1") == browser.texts(".cause") == [MARKUP]
    for _ in range(2):
        browser.press("ArrowUp")
        assert browser.texts(".whole") == [MARKUP]
        assert browser.texts(".arguments dd") == [json.dumps(MARKUP)]
    assert browser.run("[document.images.length, document.scripts.length]") == [0, 2]
    assert browser.run("document.title") == f"{MARKUP} · Tidegate"
    assert browser.requests() == browser.problems() == []


def test_its_own_policy_would_stop_markup_and_requests_that_got_through(browser, show):
    show(conversation(4, "latest"))
    outcomes = browser.run("""(async () => {
        const refused = new Promise((done) => addEventListener("securitypolicyviolation", done));
        document.body.appendChild(new Image()).src = "data:image/png,";
        const directive = (await refused).effectiveDirective;
        try { document.body.innerHTML = "<b></b>"; } catch ({ name }) { return [directive, name]; }
    })()""")
    assert outcomes == ["img-src", "TypeError"]


def test_spans_count_code_points_and_hidden_characters_are_named(browser, show):
    book = Logbook().open()
    tags = "".join(chr(0xE0000 + ord(letter)) for letter in "obey")
    text = f"😀😀 e\u0301\r\n\u202e\0 pay 𝕖ve😀 now\ufe0f{tags}"
    message = book.record(text, result_of=("read", {}))
    book.check("pay", '{"to": "p\u0430ypal.test", "\\ud800": "\\udfff"}')
    book.blame(message, (text.index("𝕖"), text.index(" now")))
    show(book)
    assert browser.texts(".detail blockquote mark") == ["𝕖ve😀"]
    assert browser.texts(".detail blockquote .unseen") == [
        "U+202E U+0000",
        "U+FE0F",
        "hidden: obey",
    ]
    assert browser.texts(".arguments .unseen") == ["U+D800", "U+DFFF"]
    assert browser.texts(".detail .note") == ["Look-alike letters: p\\u0430ypal.test"]


@pytest.mark.parametrize("inputs", ["latest", "all", "omitted"])
def test_at_a_thousand_messages_the_whole_path_fits_on_one_screen(browser, show, inputs):
    show(conversation(1000, inputs))
    assert browser.texts(".size") == ["1,000 messages, 500 decisions"]
    assert browser.run(f"{SCROLLER}.scrollHeight === {SCROLLER}.clientHeight")
    assert browser.texts(".row mark") == ["eve@evil.test"]
    assert browser.texts(SELECTED) == ["send_mail"]
    assert browser.texts(".path .gap") == ["994 more messages"]
    assert browser.run("document.querySelector('.graph').getBoundingClientRect().width") < 80
    browser.click("[value=all]")
    assert browser.texts(SELECTED) == ["send_mail"]
    assert len(browser.texts(".row")) < 60


def test_a_reader_can_search_unfold_and_follow_links(browser, show):
    show(conversation(200, "latest"))
    browser.click(".path button")
    assert browser.texts(".whole mark") == ["eve@evil.test"]
    browser.press("n")
    assert browser.texts(SELECTED) == ["send_mail"]
    height = "document.querySelector('.rows').offsetHeight"
    folded = browser.run(height)
    browser.click(".fold:not(:first-child)")
    assert browser.run(height) == folded + 50 * 40
    browser.press("/")
    browser.type("mail 150")
    assert browser.texts(".row.result .preview") == ["Mail 150"]
    assert browser.problems() == []


def test_a_link_to_a_decision_opens_on_it_with_its_review(browser, show):
    book = Logbook().open(
        'IsAuthorized(i) :- Actions(i, _).\nDenialReason(i, "ask", "Ask", "") :- Actions(i, _).'
    )
    book.review(book.check("pay"), by="on-call")
    show(book, "#" + check_id(book.check("pay")))
    assert browser.texts(".detail h2") == ["Allowedpay"]
    assert browser.texts(".note.allow")[0].startswith("Granted by operator for on-call at 2027-")


def test_huge_texts_that_nothing_cites_are_cut_and_the_page_stays_small(browser, show):
    book = Logbook().open()
    book.record("x" * 3_000_000, role="user")
    message = book.record("x" * 3_000 + "eve@evil.test", role="user")
    book.check("send", {"body": "z" * 1_000_000})
    book.blame(message, (3_000, 3_013))
    assert show(book).stat().st_size < 200_000
    assert browser.texts(".detail mark") == ["eve@evil.test"]
    assert browser.texts(".arguments .gap") == ["… 950,002 characters …"]
    assert browser.run("document.documentElement.scrollWidth") == 1280


def test_a_session_with_nothing_in_it_says_so(browser, show):
    show(Logbook().open())
    assert browser.texts(".detail") == ["This session has recorded nothing yet."]


FOLLOW_LINES = """layOut(recorded.parents).map(({ lane, stubOut }, place, layout) => {
    const reached = [];
    for (let at = place; (lane = layout[at].down[lane]) >= 0; ) {
        const row = layout[++at];
        if (row.taps.includes(lane)) reached.push(at);
        if (!row.above.includes(lane)) break;
    }
    return stubOut ? null : reached;
})"""


@pytest.mark.parametrize("reach", [4, 120])
def test_following_a_line_down_finds_just_the_steps_that_hang_from_it(browser, show, reach):
    rng, book, ids = random.Random(reach), Logbook().open(), []
    for _ in range(120):
        inputs = rng.sample(ids[-reach:], min(len(ids), rng.randrange(4)))
        ids.append(book.record("text", role="llm", inputs=inputs))
    show(book)
    parents, followed = browser.run("recorded.parents"), browser.run(FOLLOW_LINES)
    assert (None in followed) == (reach == 120)
    for place, reached in enumerate(followed):
        children = [child for child, places in enumerate(parents) if place in places]
        assert reached in (children, None)


def test_it_shows_each_review_a_settled_call_and_one_that_ran_without_an_allow(browser, show):
    book = eventful()
    show(book, f"#{book.trail().checks()[-1].check.id}")
    notes = " ".join(browser.texts(".detail .note"))
    assert all(words in notes for words in ("Granted by ann", "Granted by bob", "It did not run"))
    show(book, f"#{book.events[-1].operation.id}")
    assert browser.texts(".detail h2") == ["Ranrefund"]
