"use strict";
// Draws the charts of a report, and sorts its table. Users' text enters the page only through textContent.
const { runs, metrics } = JSON.parse(document.getElementById("data").textContent);
const WIDTH = 560, HEIGHT = 320, LEFT = 58, RIGHT = 16, TOP = 12, BOTTOM = 38, MOST_VALUES = 12;
const hidden = new Set(), charts = [];
let zoom = null;

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function shown(number, digits) {
  const rounded = Number(number.toPrecision(digits)), size = Math.abs(rounded);
  return size && (size < 1e-3 || size >= 1e7) ? rounded.toExponential() : String(rounded);
}

function linearTicks(low, high, least = 0) {
  const span = high - low || Math.abs(high) || 1, power = 10 ** Math.floor(Math.log10(span / 5));
  const step = Math.max(least, [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= span / 6));
  const first = Math.ceil(low / step - 1e-9), count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: Math.min(count, 12) }, (_, index) => (first + index) * step);
}

function logTicks(low, high) {
  if (high - low < 0.7) return linearTicks(10 ** low, 10 ** high);
  if (high - low > 3) return linearTicks(low, high, 1).map((power) => 10 ** power);
  const powers = linearTicks(Math.floor(low), high, 1);
  const ticks = powers.flatMap((power) => [1, 2, 5].map((factor) => factor * 10 ** power));
  return ticks.filter((tick) => Math.log10(tick) >= low && Math.log10(tick) <= high);
}

function extent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

class Chart {
  constructor(figure) {
    [this.choice, this.isLog, this.plot, this.values] = ["select", "input", "svg", ".values"].map((part) =>
      figure.querySelector(part));
    figure.addEventListener("change", () => this.draw());
    this.plot.addEventListener("pointerdown", (event) => { this.from = this.xOf(event); });
    this.plot.addEventListener("pointermove", (event) => this.follow(this.xOf(event)));
    this.plot.addEventListener("pointerup", (event) => this.zoomTo(this.xOf(event)));
    this.plot.addEventListener("pointerleave", () => { this.from = undefined; this.draw(); });
    this.plot.addEventListener("dblclick", () => { zoom = null; drawAll(); });
  }

  xOf(event) {
    const box = this.plot.getBoundingClientRect();
    return Math.min(Math.max((event.clientX - box.left) * WIDTH / box.width, LEFT), WIDTH - RIGHT);
  }

  stepAt(x) {
    return this.steps[0] + (x - LEFT) / (WIDTH - LEFT - RIGHT) * (this.steps[1] - this.steps[0]);
  }

  lines() {
    const isShown = ([step, value]) => (!zoom || (step >= zoom[0] && step <= zoom[1])) && (!this.isLog.checked || value > 0);
    const every = metrics[this.choice.selectedIndex].map((points, index) => ({ ...runs[index], index, points: points.filter(isShown) }));
    return every.filter((line) => line.points.length && !hidden.has(line.index));
  }

  draw() {
    this.plot.replaceChildren();
    this.values.hidden = true;
    this.drawn = this.lines();
    if (!this.drawn.length) {
      add(this.plot, "text", { x: WIDTH / 2, y: HEIGHT / 2, "text-anchor": "middle" }, "No values here.");
      return;
    }
    const scale = this.isLog.checked ? Math.log10 : (value) => value, points = this.drawn.flatMap((line) => line.points);
    const [first, last] = zoom || extent(points.map(([step]) => step));
    const [least, most] = extent(points.map(([, value]) => scale(value)));
    const margin = 0.04 * (most - least || Math.abs(most) || 1), low = least - margin, high = most + margin;
    this.steps = first < last ? [first, last] : [first - 1, last + 1];
    this.x = (step) => LEFT + (step - this.steps[0]) / (this.steps[1] - this.steps[0]) * (WIDTH - LEFT - RIGHT);
    this.y = (value) => TOP + (high - scale(value)) / (high - low) * (HEIGHT - TOP - BOTTOM);
    this.drawAxes(this.isLog.checked ? logTicks(low, high) : linearTicks(low, high));
    this.drawn.forEach((line) => this.drawLine(line));
    this.marks = add(this.plot, "g");
  }

  drawAxes(ticks) {
    for (const tick of ticks) {
      add(this.plot, "path", { class: "grid", d: `M${LEFT} ${this.y(tick)}H${WIDTH - RIGHT}` });
      add(this.plot, "text", { class: "y", x: LEFT - 6, y: this.y(tick) + 4, "text-anchor": "end" }, shown(tick, 6));
    }
    for (const tick of linearTicks(...this.steps, 1)) {
      add(this.plot, "path", { class: "grid", d: `M${this.x(tick)} ${TOP}V${HEIGHT - BOTTOM}` });
      add(this.plot, "text", { class: "x", x: this.x(tick), y: HEIGHT - 22, "text-anchor": "middle" }, tick);
    }
    add(this.plot, "text", { x: (WIDTH + LEFT) / 2, y: HEIGHT - 4, "text-anchor": "middle" }, "step");
  }

  drawLine({ points, colour, dashes }) {
    const corners = points.map(([step, value]) => [this.x(step).toFixed(1), this.y(value).toFixed(1)]);
    const style = { fill: "none", stroke: colour, "stroke-width": 1.8, "stroke-dasharray": dashes, "stroke-linejoin": "round" };
    add(this.plot, "polyline", { points: corners.join(" "), ...style });
    if (points.length <= 20) corners.forEach(([cx, cy]) => add(this.plot, "circle", { cx, cy, r: 2.5, fill: colour }));
  }

  follow(x) {
    if (!this.drawn.length) return;
    const wanted = this.stepAt(x), closer = (a, b) => (Math.abs(b[0] - wanted) < Math.abs(a[0] - wanted) ? b : a);
    const nearest = this.drawn.map((line) => ({ line, point: line.points.reduce(closer) }));
    const [step] = nearest.map(({ point }) => point).reduce(closer);
    this.marks.replaceChildren();
    this.values.replaceChildren();
    add(this.marks, "path", { class: "cursor", d: `M${this.x(step)} ${TOP}V${HEIGHT - BOTTOM}` });
    if (this.from !== undefined) {
      const band = { x: Math.min(x, this.from), y: TOP, width: Math.abs(x - this.from), height: HEIGHT - TOP - BOTTOM };
      add(this.marks, "rect", { class: "chosen", ...band });
    }
    add(this.values, "b", {}, `step ${step}`);
    for (const { line, point } of nearest.sort((a, b) => b.point[1] - a.point[1]).slice(0, MOST_VALUES)) {
      add(this.marks, "circle", { cx: this.x(point[0]), cy: this.y(point[1]), r: 4, fill: line.colour });
      const row = add(this.values, "div");
      add(row, "span", {}, "\u25CF ").style.color = line.colour;
      add(row, "span", {}, `${shown(point[1], 7)}${point[0] === step ? "" : ` at ${point[0]}`}  ${line.label}`);
    }
    Object.assign(this.values.style, x > WIDTH / 2 ? { left: "13%", right: "" } : { left: "", right: "4%" });
    this.values.hidden = false;
  }

  zoomTo(x) {
    const from = this.from;
    this.from = undefined;
    if (this.drawn.length && Math.abs(x - from) > 5) {
      zoom = extent([this.stepAt(from), this.stepAt(x)]);
      drawAll();
    }
  }
}

function drawAll() {
  charts.forEach((chart) => chart.draw());
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0], sign = header.ariaSort === "ascending" ? -1 : 1;
  const keyOf = (row) => row.cells[header.cellIndex].textContent;
  const isMissing = (key) => ["-", "", "nan"].includes(key.toLowerCase());
  const rows = [...body.rows].sort((first, second) => {
    const a = keyOf(first), b = keyOf(second);
    return isMissing(a) - isMissing(b) || sign * (Number(a) - Number(b) || a.localeCompare(b, "en", { numeric: true }));
  });
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  body.append(...rows);
}

document.querySelectorAll("#runs th").forEach((header) => header.addEventListener("click", () => sortBy(header)));
document.querySelectorAll(".legend input").forEach((box, index) => box.addEventListener("change", () => {
  hidden[box.checked ? "delete" : "add"](index);
  drawAll();
}));
charts.push(...[...document.querySelectorAll(".charts figure")].map((figure) => new Chart(figure)));
drawAll();
