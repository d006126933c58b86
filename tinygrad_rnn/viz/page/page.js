// Shows what Python computed. Text goes in through textContent alone, so names stay text.
"use strict";

const byId = (id) => document.getElementById(id);
const { moves, cards, weights, curves } = JSON.parse(byId("data").textContent);
const turn = moves.findIndex((move) => move.backward);
const svg = byId("picture").querySelector("svg");
let position = 0;

// When each node is computed, and when it has all of its gradient.
const madeAt = new Map();
const reachedAt = new Map();
moves.forEach((move, index) => {
  if (!move.backward) madeAt.set(move.node, Math.min(index, madeAt.get(move.node) ?? index));
  else if (move.target !== move.node || index === turn) reachedAt.set(move.target, index);
});
const nodes = [...svg.querySelectorAll(".node")];
for (const text of svg.querySelectorAll(".node text")) {
  text.classList.toggle("slope", /^‖?∇/.test(text.textContent));
}

// Stepping

function go(index) {
  position = Math.max(0, Math.min(moves.length - 1, index));
  const move = moves[position];
  document.body.classList.toggle("backward", move.backward);
  byId("slider").value = position;
  byId("count").textContent = `${position + 1} / ${moves.length}`;
  byId("back").disabled = position === 0;
  byId("next").disabled = position === moves.length - 1;
  byId("place").textContent = (move.backward ? "Backward" : "Forward") + (move.place && `: ${move.place}`);
  byId("op").textContent = move.op;
  byId("lines").textContent = move.lines.join("\n    ");
  for (const node of nodes) {
    node.classList.toggle("current", node.id === move.node);
    node.classList.toggle("target", node.id === move.target && node.id !== move.node);
    node.classList.toggle("waiting", madeAt.get(node.id) > position);
    node.classList.toggle("unreached", (reachedAt.get(node.id) ?? turn) > position);
  }
  showWeights();
  moveCursor(move.step);
  if (move.node) bringIntoView(byId(move.node));
}

const additions = weights.map(() => []);
moves.forEach((move, index) => additions[move.weight]?.push(index));
const weightRows = weights.map((card) => {
  const row = byId("weights").insertRow();
  for (const text of [card.name, "", ""]) row.insertCell().textContent = text;
  row.onclick = () => showCard(card, null);
  return row;
});

function showWeights() {
  weightRows.forEach((row, number) => {
    const done = additions[number].filter((index) => index <= position);
    row.cells[1].textContent = `${done.length} of ${additions[number].length}`;
    row.cells[2].textContent = done.length ? moves[done.at(-1)].total : "–";
    row.classList.toggle("target", done.at(-1) === position);
  });
}

function showCard(card, chosen) {
  for (const [field, text] of Object.entries(card)) byId(field).textContent = text;
  byId("card").querySelector("dl").hidden = false;
  for (const node of nodes) node.classList.toggle("chosen", node === chosen);
}

// Pan and zoom, by moving the picture's view box

const view = svg.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };

function pointIn(element, x, y) {
  return new DOMPoint(x, y).matrixTransform(element.getScreenCTM().inverse());
}

function zoom(factor, centre) {
  const width = Math.max(100, Math.min(4 * whole.width, view.width * factor));
  const change = width / view.width;
  view.x = centre.x + (view.x - centre.x) * change;
  view.y = centre.y + (view.y - centre.y) * change;
  view.width = width;
  view.height *= change;
}

function bringIntoView(node) {
  const frame = svg.getBoundingClientRect();
  const box = node.getBoundingClientRect();
  const scale = svg.getScreenCTM().a;
  if (box.left < frame.left || box.right > frame.right) {
    view.x += (box.left + box.right - frame.left - frame.right) / 2 / scale;
  }
  if (box.top < frame.top || box.bottom > frame.bottom) {
    view.y += (box.top + box.bottom - frame.top - frame.bottom) / 2 / scale;
  }
}

let dragged = 0; // in pixels since the button went down: a drag is not a click
svg.onpointerdown = () => (dragged = 0);
svg.onpointermove = (event) => {
  if (!event.buttons) return;
  const scale = svg.getScreenCTM().a;
  dragged += Math.hypot(event.movementX, event.movementY);
  view.x -= event.movementX / scale;
  view.y -= event.movementY / scale;
};
svg.onwheel = (event) => {
  event.preventDefault();
  zoom(Math.exp(event.deltaY / 500), pointIn(svg, event.clientX, event.clientY));
};
svg.onclick = (event) => {
  const node = event.target.closest(".node");
  if (dragged < 5 && cards[node?.id]) showCard(cards[node.id], node);
};

// The decay curve

const points = curves.flatMap((curve) => curve.points);
const range = (values) => [Math.min(...values), Math.max(...values)];
const [first, last] = range(points.map(([step]) => step));
const [low, high] = range([-1, 0, ...points.flatMap(([, power]) => [Math.floor(power), Math.ceil(power - 0.3)])]);
const xOf = (step) => 45 + (240 * (step - first)) / (last - first || 1);
const yOf = (power) => 130 - (105 * (power - low)) / (high - low);

function add(tag, attributes, text = "") {
  const element = document.createElementNS(svg.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  byId("curve").append(element);
}

function drawCurves() {
  for (const power of new Set([low, 0, high])) {
    add("path", { d: `M45 ${yOf(power)}H285`, stroke: "#ddd" });
    add("text", { x: 40, y: yOf(power) + 4, "text-anchor": "end" }, power ? `1e${power}` : "1");
  }
  for (const step of [first, last]) add("text", { x: xOf(step), y: 146, "text-anchor": "middle" }, step);
  curves.forEach(({ name, colour, points }, number) => {
    const line = points.map(([step, power]) => `${xOf(step)},${yOf(power)}`).join(" ");
    add("polyline", { points: line, stroke: colour, fill: "none", "stroke-width": 2 });
    add("text", { x: 5 + (295 * number) / curves.length, y: 10, fill: colour, "font-weight": "bold" }, name);
  });
  add("path", { id: "cursor" });
}

function moveCursor(step) {
  byId("cursor")?.setAttribute("d", step === null ? "" : `M${xOf(step)} 18V134`);
}

byId("curve").onclick = (event) => {
  const { x } = pointIn(byId("curve"), event.clientX, event.clientY);
  const inThisPass = (move) => move.step !== null && move.backward === moves[position].backward;
  const distances = moves.map((move) => (inThisPass(move) ? Math.abs(xOf(move.step) - x) : Infinity));
  go(distances.indexOf(Math.min(...distances)));
};

// Controls

const actions = {
  start: () => go(0),
  back: () => go(position - 1),
  next: () => go(position + 1),
  turn: () => go(turn),
  end: () => go(moves.length - 1),
  fit: () => Object.assign(view, whole),
};
const keys = { Home: "start", ArrowLeft: "back", ArrowRight: "next", b: "turn", End: "end", f: "fit" };
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
document.onkeydown = (event) => {
  if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[keys[event.key]]();
};
byId("slider").max = moves.length - 1;
byId("slider").oninput = (event) => go(Number(event.target.value));

byId("decay").hidden = !curves.length;
if (curves.length) drawCurves();
// A long run opens at its first steps, at a size that can be read.
const frame = svg.getBoundingClientRect();
if (frame.width && frame.width / whole.width < 0.45) {
  view.width = (frame.width / frame.height) * Math.max(whole.height, frame.height / 1.1);
}
go(0);
