// Hosts down the side, segments as upright bars, and a wire from each interface to its segment.

const USAGE = {
  idle: "idle",
  linked: "in use",
  tried: "tried, no link",
  closed: "used, then closed",
  lost: "used, then lost",
};

function wiring(port, segments) {
  return segments.map((_, lane) => {
    const wire = lane < port.segment ? "passes" : lane === port.segment ? "joins" : "";
    return html("td", { class: `lane ${port.segment === null ? "" : wire}` }, html("i"));
  });
}

function portRow(group, port, first, segments) {
  const host =
    first &&
    html(
      "th",
      { scope: "rowgroup", rowspan: group.interfaces.length || 1 },
      group.name,
      html("small", {}, group.about),
      group.troubled_pairs > 0 &&
        html("small", { class: "odd" }, `in ${count(group.troubled_pairs, "pair")} that did not finish`),
    );
  if (!port) return html("tr", {}, host, html("td", { class: "port" }, "no interface"));
  const cable = port.plugged ? segments[port.segment] ?? "a segment that is not drawn" : "nothing";
  return html(
    "tr",
    { class: port.usage },
    host,
    html(
      "td",
      { class: "port" },
      html("b", {}, port.name),
      port.remarks && html("span", { class: "remarks" }, port.remarks),
      html("small", {}, port.addresses || "no address"),
    ),
    html(
      "td",
      { class: port.plugged ? "use" : "use loose", title: `Plugged into ${cable}` },
      html("span", {}, port.links > 0 ? count(port.links, "link end") : USAGE[port.usage]),
      html("span", { class: "unseen" }, `, plugged into ${cable}`),
      html("i"),
    ),
    wiring(port, segments),
  );
}

function railTable(rails) {
  const row = ({ interfaces, transports, tries, links, usage, lost }) =>
    html(
      "tr",
      { class: usage },
      html("th", { scope: "row" }, html("i", { class: "line" }), interfaces.join(" – ")),
      html("td", {}, transports.join(", ") || "–"),
      html("td", {}, number(tries)),
      html("td", {}, number(links)),
      html(
        "td",
        {},
        USAGE[usage],
        lost && html("a", { href: `#pair=${lost[1]}&at=down` }, `first link lost at ${lost[0]}`),
      ),
    );
  const titles = ["Rail", "Transport", "Dials or datagrams", "Links", "At the end"];
  return html(
    "table",
    { id: "rails" },
    html("thead", {}, html("tr", {}, titles.map((title) => html("th", { scope: "col" }, title)))),
    html("tbody", {}, rails.map(row)),
  );
}

function drawTopology() {
  const { groups, segments, rails, left_out } = data.topology;
  const head = html(
    "tr",
    {},
    ["Host", "Interface", "Use"].map((title) => html("th", { scope: "col" }, title)),
    segments.map((name) => html("th", { scope: "col", class: "segment" }, html("span", {}, name))),
  );
  const body = (group) =>
    html(
      "tbody",
      {},
      (group.interfaces.length > 0 ? group.interfaces : [null]).map((port, index) =>
        portRow(group, port, index === 0, segments),
      ),
    );
  const crowded = segments.length > 2 ? "crowded" : "";
  fill(byId("topology"), {}, [
    html(
      "div",
      { class: "scrolls" },
      html("table", { id: "hosts", class: crowded }, html("thead", {}, head), groups.map(body)),
    ),
    rails.length > 0
      ? html("div", { class: "scrolls" }, railTable(rails))
      : note("No rank tried any rail."),
    data.recorded && note("A recording knows no cables, so each subnet is drawn as a segment."),
    left_out.length > 0 && note(`Not drawn: ${left_out.join(", ")}. --json lists every link.`),
  ]);
}
