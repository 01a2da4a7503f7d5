// The matrix, on a canvas. `view` is the square of cells that is shown, and `cursor` one of them.

const MARGIN = { left: 38, top: 22 };
const SMALLEST_VIEW = 16;
const LARGEST_CELL = 80;
// So that a state does not rest on its colour alone.
const GLYPHS = ["", "✓", "✓✓", "–", "↻", "/", "…", "✕"];

const { side, group, cells } = data.matrix;
const view = { row: 0, column: 0, span: side };
const cursor = { row: 0, column: Math.min(1, side - 1) };

function stateAt(row, column) {
  const [low, high] = ordered(row, column);
  return cells.charCodeAt((high * (high + 1)) / 2 + low) - 48;
}

function matrixWidth() {
  const room = byId("cell").clientWidth - MARGIN.left - 2;
  return Math.max(1, Math.min(room, 420, view.span * LARGEST_CELL));
}

// Where cells are smaller than a few pixels, each block shows its worst, so no failure vanishes.
const blockSize = () => Math.ceil(view.span / (matrixWidth() / 3));

function worstIn(top, left, block) {
  let worst = { state: -1 };
  for (let row = top; row < Math.min(top + block, view.row + view.span); row++) {
    for (let column = left; column < Math.min(left + block, view.column + view.span); column++) {
      const state = stateAt(row, column);
      if (state > worst.state) worst = { state, row, column };
    }
  }
  return worst;
}

function drawMatrix() {
  const [canvas, width, block] = [byId("cells"), matrixWidth(), blockSize()];
  const [unit, ratio] = [width / view.span, devicePixelRatio];
  canvas.width = (width + MARGIN.left + 2) * ratio;
  canvas.height = (width + MARGIN.top + 2) * ratio;
  canvas.style.width = `${canvas.width / ratio}px`;
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const colours = STATES.map((_, state) => colour(`state-${state}`));
  const pen = canvas.getContext("2d");
  pen.setTransform(ratio, 0, 0, ratio, MARGIN.left * ratio, MARGIN.top * ratio);
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  pen.font = `${Math.min(16, unit * 0.5)}px ${style.fontFamily}`;
  const edge = (index) => Math.round(Math.min(index, view.span) * unit);
  const gap = unit >= 24 ? 2 : unit >= 6 ? 1 : 0;
  for (let y = 0; y < view.span; y += block) {
    for (let x = 0; x < view.span; x += block) {
      const { state } = worstIn(view.row + y, view.column + x, block);
      pen.fillStyle = colours[state];
      pen.fillRect(edge(x), edge(y), edge(x + block) - edge(x) - gap, edge(y + block) - edge(y) - gap);
      if (unit < 16) continue;
      pen.fillStyle = colour("card");
      pen.fillText(GLYPHS[state], (x + 0.5) * unit - gap / 2, (y + 0.5) * unit, unit - 6);
    }
  }

  pen.fillStyle = colour("faint");
  pen.font = `11px ${style.fontFamily}`;
  const widest = String(data.size).length * 7 + 8;
  const every = 2 ** Math.max(0, Math.ceil(Math.log2(widest / unit)));
  for (let index = 0; index < view.span; index++) {
    const [row, column, middle] = [view.row + index, view.column + index, (index + 0.5) * unit];
    pen.textAlign = "center";
    if (column % every === 0) pen.fillText(column * group, middle, -10);
    pen.textAlign = "right";
    if (row % every === 0) pen.fillText(row * group, -7, middle, MARGIN.left - 8);
  }

  const size = Math.max(unit - gap, 7);
  const corner = (index) => (index + 0.5) * unit - gap / 2 - size / 2;
  pen.strokeStyle = colour("ink");
  pen.lineWidth = 2;
  pen.strokeRect(corner(cursor.column - view.column), corner(cursor.row - view.row), size, size);
  byId("zoom-in").disabled = view.span <= SMALLEST_VIEW;
  byId("zoom-out").disabled = view.span === side;
  describeCell(cursor);
}

function describeCell({ row, column }) {
  const ranks = (index) =>
    group === 1 ? index : `${index * group}–${Math.min((index + 1) * group, data.size) - 1}`;
  const state = `${group > 1 ? "at worst " : ""}${STATES[stateAt(row, column)]}`;
  byId("cell").textContent =
    group === 1 && row === column
      ? `Rank ${row} and itself`
      : `Ranks ${ranks(row)} and ${ranks(column)}: ${state}`;
}

const clamp = (value, most) => Math.max(0, Math.min(value, most));

function moveCursor(row, column) {
  Object.assign(cursor, { row: clamp(row, side - 1), column: clamp(column, side - 1) });
  for (const axis of ["row", "column"]) {
    view[axis] = Math.min(cursor[axis], Math.max(view[axis], cursor[axis] - view.span + 1));
  }
  drawMatrix();
}

function zoom(factor) {
  view.span = Math.min(side, Math.max(SMALLEST_VIEW, Math.round(view.span * factor)));
  for (const axis of ["row", "column"]) {
    view[axis] = clamp(cursor[axis] - (view.span >> 1), side - view.span);
  }
  drawMatrix();
}

function cellAt({ offsetX, offsetY }) {
  const [unit, block] = [matrixWidth() / view.span, blockSize()];
  const [x, y] = [offsetX - MARGIN.left, offsetY - MARGIN.top].map((pixels) => pixels / unit);
  if (Math.min(x, y) < 0 || Math.max(x, y) >= view.span) return null;
  const start = (index) => Math.floor(index / block) * block;
  return worstIn(view.row + start(y), view.column + start(x), block);
}

const cellOf = (pair) => pair.map((rank) => Math.floor(rank / group));

// A cell that stands for several pairs opens one whose steps the page holds, if there is one.
function openCursor() {
  const [low, high] = ordered(cursor.row, cursor.column);
  const held = data.pairs.find(({ pair }) => `${cellOf(pair)}` === `${[low, high]}`);
  const first = [low * group, high * group + (low === high && group > 1 ? 1 : 0)];
  const pair = held?.pair ?? parsePair(`${first}`);
  if (pair) reveal(pair);
}

function pointAt(pair) {
  const [row, column] = cellOf(pair);
  if (`${ordered(cursor.row, cursor.column)}` !== `${[row, column]}`) moveCursor(row, column);
}

function onMatrixKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const stride = event.shiftKey ? Math.ceil(view.span / 8) : 1;
  const move = (down, right) => moveCursor(cursor.row + down, cursor.column + right);
  const action = {
    ArrowUp: () => move(-stride, 0),
    ArrowDown: () => move(stride, 0),
    ArrowLeft: () => move(0, -stride),
    ArrowRight: () => move(0, stride),
    Enter: openCursor,
    " ": openCursor,
    "+": () => zoom(1 / 4),
    "=": () => zoom(1 / 4),
    "-": () => zoom(4),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

function startMatrix() {
  const canvas = byId("cells");
  canvas.addEventListener("keydown", onMatrixKey);
  canvas.addEventListener("mousemove", (event) => describeCell(cellAt(event) ?? cursor));
  canvas.addEventListener("mouseleave", () => describeCell(cursor));
  canvas.addEventListener("click", (event) => {
    const cell = cellAt(event);
    if (!cell) return;
    moveCursor(cell.row, cell.column);
    if (blockSize() > 1) zoom(1 / 4);
    else openCursor();
  });
  byId("zoom").hidden = side <= SMALLEST_VIEW;
  byId("zoom-in").addEventListener("click", () => zoom(1 / 4));
  byId("zoom-out").addEventListener("click", () => zoom(4));
  const entry = ([state, pairs]) =>
    html(
      "li",
      {},
      html("i", { class: "swatch", style: `background: var(--state-${state})` }, GLYPHS[state]),
      `${STATES[state]}: ${count(pairs, "pair")}`,
    );
  fill(byId("states"), {}, Object.entries(data.matrix.counts).reverse().map(entry));
  if (side > 128) {
    const grouped = group > 1 ? `A cell stands for ${group} × ${group} ranks. ` : "";
    byId("matrix").append(note(`${grouped}Each dot shows the worst of its pairs; click to zoom.`));
  }
}
