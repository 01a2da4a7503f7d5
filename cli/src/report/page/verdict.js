// The outcome and its cause.

// Further causes of one kind are folded, so that the drawings stay near the top.
const CAUSES_UNFOLDED = 2;

function finding({ text, causes, pair }) {
  const button =
    pair && pair[0] !== pair[1] && html("button", { type: "button", class: "link" }, "Show sequence");
  if (button) button.addEventListener("click", () => reveal(pair));
  const list = causes.length > 0 && html("ul", {}, causes.map((cause) => html("li", {}, cause)));
  return html("li", {}, html("span", {}, text), " ", button, list);
}

function findings({ title, trouble, items, more }) {
  const unfolded = trouble ? CAUSES_UNFOLDED : 2 * CAUSES_UNFOLDED;
  const folded = items.slice(unfolded);
  const rest = more > 0 && note(`${number(more)} more are not listed here; --json lists more.`);
  return html(
    "div",
    { class: trouble ? "findings trouble" : "findings" },
    html("h2", {}, title),
    html(
      "div",
      {},
      html("ul", {}, items.slice(0, unfolded).map(finding)),
      folded.length + more > 0 &&
        html(
          "details",
          {},
          html("summary", {}, `${number(folded.length + more)} more`),
          html("ul", {}, folded.map(finding)),
          rest,
        ),
    ),
  );
}

function drawVerdict() {
  const { description, setting, headline, sections, ending } = data.summary;
  const items = data.faults.map((text) => ({ text, causes: [] }));
  const faults = { title: "Faults", items, more: data.fault_count - items.length };
  // The topology and the list of all faults say these better.
  const shown = sections.filter(({ title }) => !/^(Links|Faults drawn)/.test(title));
  const sound = data.outcome === "connected" && !sections.some(({ trouble }) => trouble);
  fill(byId("verdict"), { class: sound ? "sound" : "unsound" }, [
    html(
      "div",
      { class: "bar" },
      html(
        "h1",
        { id: "headline" },
        html("strong", {}, data.outcome),
        headline.slice(data.outcome.length),
      ),
      html("p", { id: "ending", class: data.passed ? "passed" : "failed" }, ending),
    ),
    description && html("p", { id: "description" }, description),
    note(setting),
    [...shown, faults].filter((section) => section.items.length > 0).map(findings),
  ]);
}
