// What the drawings share. Text reaches the document only as text nodes.

const data = JSON.parse(byId("data").textContent);

// By their numbers in the data.
const STATES = [
  "not tried",
  "linked",
  "several links",
  "finished and closed",
  "recovered",
  "cut short",
  "stuck",
  "failed",
];

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const note = (...children) => html("p", { class: "note" }, children);
const ordered = (a, b) => [Math.min(a, b), Math.max(a, b)];

function parsePair(text) {
  const found = /^\s*(\d+)\s*[,\s-]\s*(\d+)\s*$/.exec(text);
  const pair = found && ordered(Number(found[1]), Number(found[2]));
  return pair && pair[0] !== pair[1] && pair[1] < data.size ? pair : null;
}
