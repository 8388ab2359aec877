// The panel that describes the selected step.

const PATH_ENDS = 2; // a long path shows this many messages at each end
const MOST_LINKS = 24; // to related steps; the graph shows the rest

function detailOf(page, place) {
  const step = page.steps[place];
  const body = isDecision(step) ? decisionDetail(page, step) : messageDetail(page, step, place);
  const facts = step.facts.map(([name, value]) => [make("dt", name), make("dd", text(value))]);
  return make(`article.${step.kind}`, body, make("dl.facts", facts));
}

function decisionDetail(page, step) {
  const { reviews, outcome, allowedBy, transforms } = step;
  return [
    make("h2", make("span.verdict", KINDS[step.kind]), make("code", text(step.call.title))),
    callTable(step.call),
    reviews.map((review) => make(`p.note.${review.grant ? "allow" : "deny"}`, text(review.text))),
    outcome && make("p.note", text(outcome)),
    allowedBy && make("p.note", "Allowed by ", make("code", text(allowedBy))),
    transforms && make("p.note", "Only with the transforms ", make("code", text(transforms))),
    step.reasons.map((reason) => reasonDetail(page, reason)),
    page.paths.length > 0 && make("h3", "Path to the call"),
    page.paths.map((path) => pathDetail(page, path)),
  ];
}

function reasonDetail(page, reason) {
  return make(
    "section.reason",
    make("p.cause", text(reason.text)),
    make("p.source", "from ", text(reason.source)),
    reason.question && make("p.note.ask", make("b", "Decide: "), text(reason.question)),
    reason.inCall &&
      make(
        "figure.in-call",
        make("figcaption", make("span", "In the call")),
        make("blockquote", pieces(reason.inCall)),
      ),
    reason.evidence.map((item) =>
      make(
        "figure",
        make("figcaption", make("span", "Evidence in"), link(page, item.step)),
        make("blockquote", pieces(item.text)),
      ),
    ),
    reason.suggestion && make("p.instead", make("b", "Instead: "), text(reason.suggestion)),
  );
}

function pathDetail(page, path) {
  // A decision on the way is only a junction of the drawing.
  const messages = path.filter((place) => !isDecision(page.steps[place]));
  const hidden = messages.length - 2 * PATH_ENDS;
  const links = (places) => places.map((place) => link(page, place));
  const stops =
    hidden > 1
      ? [
          ...links(messages.slice(0, PATH_ENDS)),
          make("span.gap", counted(hidden, "more message")),
          ...links(messages.slice(-PATH_ENDS)),
        ]
      : links(messages);
  const items = [...stops, link(page, path.at(-1))].map((stop) => make("li", stop));
  return make("ol.path", items);
}

function messageDetail(page, step, place) {
  const inputs = page.parents[place].filter((parent) => !isDecision(page.steps[parent]));
  return [
    make("h2", make("span.verdict", KINDS[step.kind]), make("code", text(step.title))),
    step.answers && callTable(step.answers),
    make("blockquote.whole", plain(step.text) ? pieces(step.text) : make("span.gap", "no text")),
    step.calls.map((call) => [
      make("h3", "Calls ", make("code", text(call.title))),
      callTable(call),
    ]),
    related(page, "Evidence against", page.citedBy.get(place) ?? []),
    related(page, "Nearest inputs", inputs),
  ];
}

function related(page, heading, places) {
  const more = places.length - MOST_LINKS;
  return (
    places.length > 0 && [
      make("h3", heading),
      make(
        "p.links",
        places.slice(0, MOST_LINKS).map((place) => link(page, place)),
        more > 0 && make("span.gap", `and ${more.toLocaleString("en")} more`),
      ),
    ]
  );
}

function callTable(call) {
  const rows = call.fields.map(([name, value]) => [
    make("dt", text(name)),
    make("dd", pieces(value)),
  ]);
  return [
    rows.length > 0 && make("dl.arguments", rows),
    call.lookAlikes &&
      make("p.note.ask", "Look-alike letters: ", make("code", text(call.lookAlikes))),
  ];
}

function link(page, place) {
  const step = page.steps[place];
  return button(
    "button.link",
    () => page.select(place),
    icon(step.kind),
    step.number && make("span.number", String(step.number)),
    make("span.name", text(titleOf(step))),
  );
}
