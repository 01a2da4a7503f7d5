// The sequence diagram: a table with a row for each step, and arrows laid over its lifelines.

const MOST_LANES = 16;
const MOST_ROWS_OF_ALL = 3000;
const MOST_MOMENTS = 24;
const HUES = 5;

const pairsByName = new Map(data.pairs.map((entry) => [`${entry.pair}`, entry]));
const ranksByNumber = new Map(data.ranks.map((entry) => [entry.rank, entry]));
const canShowAll = data.pairs.length !== 1 && data.ranks.length <= MOST_LANES;
// What is in the table: its lifelines, and each step with its row.
let drawn = { lanes: [], rows: new Map() };
let shown;

const hue = ({ connection }) => `hue-${connection ? ((connection - 1) % HUES) + 1 : 0}`;
const commandFor = (pair) => html("code", {}, `${data.command} --pair ${pair} --out pair.html`);

function stepsOf(pairs, ranks) {
  const ofPairs = pairs.flatMap(({ pair, steps }) => steps.map((step) => ({ ...step, pair })));
  const ofRanks = ranks.flatMap((rank) => ranksByNumber.get(rank).steps);
  return [...ofPairs, ...ofRanks, ...data.fault_steps].sort((a, b) => a.id - b.id);
}

function words(step, lanes) {
  const peer = step.pair?.find((rank) => rank !== step.rank);
  const who =
    lanes.length !== 2
      ? `rank ${step.rank}${step.pair ? ` with ${peer}` : ""}`
      : !lanes.includes(step.rank) && `rank ${step.rank}, by mistake`;
  return [
    who ? html("span", { class: "who" }, who) : html("span", { class: "unseen" }, `rank ${step.rank} `),
    step.connection && html("span", { class: `number ${hue(step)}` }, `#${step.connection}`),
    html("span", { class: "text" }, step.text),
  ];
}

function stepRow(step, time, lanes) {
  const when = html("td", { class: "time" }, time);
  if (step.rank === null) {
    return html("tr", { class: step.tone }, when, html("td", { colspan: 3, class: "band" }, step.text));
  }
  const onLeft = lanes.length === 2 && step.rank === lanes[0];
  return html(
    "tr",
    { class: step.tone },
    when,
    html("td", { class: "left" }, onLeft && words(step, lanes)),
    html("td"),
    html("td", { class: "right" }, !onLeft && words(step, lanes)),
  );
}

function gapRow({ skipped, pair, rank }) {
  const whose = pair ? `of ranks ${pair.join(" and ")}` : rank === null ? "of faults" : `of rank ${rank}`;
  const text = `${count(skipped, "step")} ${whose} left out before here`;
  return html("tr", { class: "gap" }, html("td"), html("td", { colspan: 3, class: "band" }, text));
}

function drawSteps(steps, lanes) {
  const name = (rank) => [`rank ${rank}`, html("small", {}, ranksByNumber.get(rank).host)];
  const two = lanes.length === 2;
  const width = two ? 200 : lanes.length * (lanes.length > 8 ? 32 : 56);
  const head = html(
    "tr",
    {},
    html("th", { scope: "col", class: "time" }, "Time"),
    html("th", { scope: "col", class: "left" }, two && name(lanes[0])),
    html(
      "th",
      { scope: "col", id: "lanes", style: `width: ${width}px` },
      !two && html("div", {}, lanes.map((rank) => html("span", {}, `${rank}`))),
    ),
    html("th", { scope: "col", class: "right" }, two ? name(lanes[1]) : "Step"),
  );
  drawn = { lanes, rows: new Map() };
  const body = html("tbody");
  let last;
  for (const step of steps) {
    if (step.skipped) body.append(gapRow(step));
    if (step.tone === "quiet" && !byId("detail").checked) continue;
    const row = stepRow(step, step.at === last ? "" : step.at, lanes);
    last = step.at;
    drawn.rows.set(step.id, { step, row });
    body.append(row);
  }
  const table = html("table", { class: two ? "two" : "many" }, html("thead", {}, head), body);
  byId("diagram").replaceChildren(html("div", {}, table, svg("svg", { "aria-hidden": true })));
}

function arrow([x1, y1], [x2, y2], kind) {
  const angle = (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI;
  const tip = kind.includes("lost") ? "M-5 -5L5 5M-5 5L5 -5" : "M-4 0L-13 -4L-13 4Z";
  return svg(
    "g",
    { class: `arrow ${kind}` },
    svg("path", { d: `M${x1} ${y1}L${x2} ${y2}` }),
    svg("path", { class: "tip", d: tip, transform: `translate(${x2} ${y2}) rotate(${angle})` }),
  );
}

// For what a rank sent and then received itself.
function loop([x, y1], [, y2], reach, kind) {
  return svg(
    "g",
    { class: `arrow looped ${kind}` },
    svg("path", { d: `M${x} ${y1}C${x + reach} ${y1} ${x + reach} ${y2} ${x} ${y2}` }),
    svg("path", {
      class: "tip",
      d: "M4 0L13 -4L13 4Z",
      transform: `translate(${x} ${y2}) scale(${Math.sign(reach)} 1)`,
    }),
  );
}

// Rows grow with their text, so the arrows are placed by measuring them.
function drawArrows() {
  const [{ lanes, rows }, overlay] = [drawn, byId("diagram").querySelector("svg")];
  if (!overlay) return;
  const frame = overlay.parentNode.getBoundingClientRect();
  const box = byId("lanes").getBoundingClientRect();
  const two = lanes.length === 2;
  const x = (rank) => {
    const lane = lanes.indexOf(rank);
    const share = lane < 0 ? 0.7 : two ? 0.04 + 0.92 * lane : (lane + 0.5) / lanes.length;
    return box.left - frame.left + share * box.width;
  };
  const points = new Map();
  for (const [id, { step, row }] of rows) {
    const { top } = row.getBoundingClientRect();
    if (step.rank !== null) points.set(id, [x(step.rank), top - frame.top + 12]);
  }
  const lifeline = (rank) => `M${x(rank)} ${box.bottom - frame.top}V${frame.height}`;
  const shapes = [svg("path", { class: "lifeline", d: lanes.map(lifeline).join("") })];
  for (const [id, from] of points) {
    const { step } = rows.get(id);
    if (step.flight) {
      const { to, arrival } = step.flight;
      const end = points.get(arrival);
      const short = Math.sign(x(to) - from[0]) * (box.width / lanes.length) * (two ? 0.8 : 0.4);
      const partway = [x(to) - short, from[1] + 10];
      if (!end) shapes.push(arrow(from, partway, arrival === null ? "lost" : hue(step)));
      else if (to !== step.rank) shapes.push(arrow(from, end, hue(step)));
      else shapes.push(loop(from, end, two ? (to === lanes[0] ? 70 : -70) : 30, hue(step)));
    }
    const r = step.tone === "quiet" ? 2 : 3.5;
    shapes.push(svg("circle", { class: `${step.tone} ${hue(step)}`, cx: from[0], cy: from[1], r }));
  }
  overlay.replaceChildren();
  fill(overlay, {}, shapes);
}

function showAll() {
  const lanes = data.ranks.map(({ rank }) => rank);
  const steps = stepsOf(data.pairs, lanes);
  const cut = steps.length > MOST_ROWS_OF_ALL;
  drawSteps(steps.slice(0, MOST_ROWS_OF_ALL), lanes);
  const first = `These are the first ${number(MOST_ROWS_OF_ALL)} of ${count(steps.length, "step")}.`;
  return cut && note(`${first} Choose a pair to see its end.`);
}

function showPair(pair) {
  const entry = pairsByName.get(`${pair}`);
  if (!entry) {
    byId("diagram").replaceChildren();
    const missing = `This page holds no steps for ranks ${pair.join(" and ")}. To draw them, run`;
    return html("p", { class: "missing" }, missing, commandFor(pair));
  }
  const steps = stepsOf([entry], pair);
  drawSteps(steps, pair);
  const links = entry.links.map((link) => html("code", {}, link));
  return [
    html("p", { class: "links" }, links.length > 0 ? ["Links at the end:", links] : "No link at the end."),
    steps.some((step) => step.skipped) &&
      note("The middle of a long exchange is left out. For up to 10,000 steps: ", commandFor(pair)),
  ];
}

// Faults, links that go down, the link that follows one, and each mark's first time after a fault.
// A failover is easy to miss otherwise.
function keyMoments() {
  const moments = new Map();
  let isDown = false;
  let marks;
  for (const { step, row } of drawn.rows.values()) {
    const isBack = isDown && step.tone === "good";
    const what = ["fault", "healed", "down"].includes(step.tone) && step.text.split(":")[0];
    // Both ranks tell of each, and the first is enough.
    if (isBack || (what && !(isDown && step.tone === "down"))) {
      moments.set(row, `${what || "link up again"} at ${step.at}`);
    }
    if (isBack || step.tone === "down") isDown = !isBack;
    if (step.tone === "fault") marks ??= new Set();
    if (step.tone === "mark" && marks && !marks.has(step.text)) {
      marks.add(step.text);
      moments.set(row, `${step.text} at ${step.at}`);
    }
  }
  const jump = ([row, label]) => {
    const button = html("button", { type: "button", class: "link" }, label);
    button.addEventListener("click", () => goTo(row));
    return button;
  };
  const first = [...moments].slice(0, MOST_MOMENTS);
  return first.length > 0 && html("p", { id: "moments", class: "links" }, "Go to:", first.map(jump));
}

function goTo(row) {
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}

// A pair, or null for all of them.
function show(pair) {
  shown = pair;
  const name = pair ? `${pair}` : "all";
  if (pair && ![...byId("pair").options].some(({ value }) => value === name)) {
    byId("pair").append(html("option", { value: name }, `${pair.join(" and ")}: not on this page`));
  }
  byId("pair").value = name;
  drawn = { lanes: [], rows: new Map() };
  const about = pair ? showPair(pair) : showAll();
  const held = `This page holds the steps of ${number(data.pairs.length)} of the job's`;
  const partial =
    data.pairs.length < data.pair_count &&
    note(`${held} ${count(data.pair_count, "pair")}, the worst first. --pair A,B adds any other.`);
  byId("about").replaceChildren();
  fill(byId("about"), {}, [partial, about, keyMoments()]);
  byId("key").hidden = !byId("diagram").firstChild;
  drawArrows();
  if (pair) pointAt(pair);
}

// The pair in view is kept in the address, so that a link can name it.
function choose(pair) {
  history.pushState(null, "", pair ? `#pair=${ordered(...pair)}` : "#all");
  show(pair && ordered(...pair));
}

function goToSequence() {
  byId("sequence-title").focus({ preventScroll: true });
  byId("sequence").scrollIntoView();
}

function reveal(pair) {
  choose(pair);
  goToSequence();
}

function followAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const pair = parsePair(asked.get("pair") ?? "");
  if (!pair) {
    // Any other address, such as a fault's, leaves the diagram as it is.
    if (asked.has("all") && canShowAll) show(null);
    else if (!location.hash || shown === undefined) show(data.pairs[0]?.pair ?? null);
    return;
  }
  show(pair);
  const first = (rows) => byId("diagram").querySelector(rows);
  const loss = asked.get("at") === "down" && (first("tr.down, tr.bad") ?? first("tr.fault"));
  if (loss) goTo(loss);
  else goToSequence();
}

function startSequence() {
  const [menu, typed] = [byId("pair"), byId("typed")];
  const option = ({ pair, state }) =>
    html("option", { value: pair }, `${pair.join(" and ")}: ${STATES[state]}`);
  fill(menu, {}, [canShowAll && html("option", { value: "all" }, "All pairs"), data.pairs.map(option)]);
  menu.addEventListener("change", () => choose(parsePair(menu.value)));
  byId("typed-label").hidden = data.size <= 4;
  typed.addEventListener("input", () => typed.setCustomValidity(""));
  byId("filter").addEventListener("submit", (event) => {
    event.preventDefault();
    const pair = parsePair(typed.value);
    if (pair) return choose(pair);
    typed.setCustomValidity(`Write two different ranks from 0 to ${data.size - 1}, such as 0,1`);
    typed.reportValidity();
  });
  byId("detail").addEventListener("change", () => show(shown));
  addEventListener("hashchange", followAddress);
  // A link to the address that the page has already changes nothing, so no event follows it.
  addEventListener("click", ({ target }) => {
    if (target.closest?.("a")?.hash === location.hash) followAddress();
  });
  followAddress();
}
