// Draws a program's streams, and opens its kernels' pages. Times are in nanoseconds.
// The user's text must enter the document only as text nodes, or be drawn on the canvas.

const $ = (id) => document.getElementById(id);
const root = document.documentElement;
const dark = matchMedia("(prefers-color-scheme: dark)");
const css = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();
root.classList.toggle("dark", dark.matches);

async function unpack(id) {
  const bytes = Uint8Array.from(atob($(id).textContent), (it) => it.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

const { tracks, labels, script } = JSON.parse(await unpack("data"));
const ROW = 26;
const MARGIN = 130; // pixels for the tracks' titles
const KERNEL_COLOURS = ["#2f6fd0", "#c2571a", "#1f8a5b", "#8b55c9", "#b83c6b", "#12808f", "#8a7412"];
const OTHER_COLOURS = { copy: "#6b7585", range: "#4d5f8f" };
const colourOf = (key) => OTHER_COLOURS[key] ?? KERNEL_COLOURS[key % KERNEL_COLOURS.length];
const end = tracks.reduce((latest, [, spans]) => Math.max(latest, spans.at(-1)[1]), 1);
const canvas = $("streams");
let view = [0, end];
let drag = null; // the pixels at which it began, and at which it is now

const scale = () => Math.max(1, canvas.clientWidth - MARGIN) / (view[1] - view[0]);
const pixelOf = (time) => MARGIN + (time - view[0]) * scale();
const timeOf = (pixel) => view[0] + (pixel - MARGIN) / scale();

function duration(time, digits = 3) {
  const step = Math.min(3, Math.floor(Math.log10(Math.max(time, 1)) / 3));
  return `${Number((time / 1000 ** step).toPrecision(digits))} ${["ns", "µs", "ms", "s"][step]}`;
}

/** Returns the index of the first span that ends at `time` or later. */
function firstFrom(spans, time) {
  let [low, high] = [0, spans.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (spans[middle][1] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

function cleared(target, height) {
  const ratio = Math.min(devicePixelRatio, 16000 / height); // browsers limit a canvas's size
  target.style.height = `${height}px`;
  Object.assign(target, { width: target.clientWidth * ratio, height: height * ratio });
  const pen = target.getContext("2d");
  pen.scale(ratio, ratio);
  return Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
}

function drawTrack(pen, spans, top) {
  const [perNanosecond, width] = [scale(), canvas.clientWidth];
  let drawnTo = 0;
  for (let i = firstFrom(spans, view[0]); i < spans.length && spans[i][0] <= view[1]; i++) {
    const left = MARGIN + Math.max(0, spans[i][0] - view[0]) * perNanosecond;
    const right = Math.min(width, MARGIN + (spans[i][1] - view[0]) * perNanosecond);
    if (right < drawnTo) continue;
    const [name, , colour] = labels[spans[i][2]];
    const length = Math.max(1, right - left - (right - left > 4));
    drawnTo = left + length;
    pen.fillStyle = colourOf(colour);
    pen.fillRect(left, top + 3, length, ROW - 6);
    if (length < 30) continue;
    pen.save();
    pen.beginPath();
    pen.rect(left, top, length - 3, ROW);
    pen.clip();
    pen.fillStyle = "#fff";
    pen.fillText(name, left + 4, top + ROW / 2);
    pen.restore();
  }
}

function draw() {
  const height = Math.max(1, tracks.length) * ROW;
  const [pen, axis] = [cleared(canvas, height), cleared($("axis"), 20)];
  const [dim, rule] = [css("dim"), css("rule")];
  const least = 110 / scale();
  const step = [1, 2, 5, 10].map((it) => it * 10 ** Math.floor(Math.log10(least))).find((it) => it >= least);
  [pen.fillStyle, axis.fillStyle] = [rule, dim];
  for (let tick = 0, time; tick < 100 && (time = (Math.ceil(view[0] / step) + tick) * step) <= view[1]; tick++) {
    pen.fillRect(pixelOf(time), 0, 1, height);
    axis.fillText(duration(time, 10), pixelOf(time), 11);
  }
  tracks.forEach(([title, spans], row) => {
    pen.fillStyle = dim;
    pen.fillText(title, 0, (row + 0.5) * ROW, MARGIN - 8);
    drawTrack(pen, spans, row * ROW);
  });
  pen.fillStyle = "rgb(110 160 255 / 0.3)";
  if (drag) pen.fillRect(drag[0], 0, drag[1] - drag[0], height);
}

function show(from, to) {
  const length = Math.min(end, Math.max(100, to - from));
  const start = Math.max(0, Math.min(from, end - length));
  view = [start, start + length];
  draw();
}

function spanAt({ offsetX, offsetY }) {
  if (offsetX < MARGIN) return undefined;
  const spans = tracks[Math.floor(offsetY / ROW)]?.[1] ?? [];
  const near = (pixels) => {
    const span = spans[firstFrom(spans, timeOf(offsetX - pixels))];
    return span?.[0] <= timeOf(offsetX + pixels) ? span : undefined;
  };
  return near(0) ?? near(3);
}

function describe([start, finish, label, launch]) {
  const [name, details, , page] = labels[label];
  const text = `${name}: ${duration(finish - start)} from ${duration(start, 6)}; ${details}`;
  return launch ? `${text}; launch ${launch}${page === null ? ", whose report is not on this page" : ""}` : text;
}

async function openPage(index) {
  const common = { style: $("style").textContent, library: $("library").textContent, script };
  const frame = Object.assign(document.createElement("iframe"), { title: "A kernel's report" });
  frame.sandbox = "allow-scripts";
  frame.srcdoc = (await unpack(`page-${index}`)).replace(/<!--(style|library|script)-->/g, (_, it) => common[it]);
  $("kernel").querySelector("iframe")?.remove();
  $("kernel").append(frame);
  $("kernel").showModal();
}

canvas.onpointerdown = (event) => {
  drag = [event.offsetX, event.offsetX];
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  const span = spanAt(event);
  $("pointed").textContent = span ? describe(span) : "";
  canvas.style.cursor = span && labels[span[2]][3] !== null ? "pointer" : "crosshair";
  if (!drag) return;
  drag[1] = event.offsetX;
  draw();
};
canvas.onpointerup = (event) => {
  if (!drag) return;
  const [left, right] = drag.sort((a, b) => a - b);
  const page = labels[spanAt(event)?.[2]]?.[3] ?? null;
  drag = null;
  if (right - left > 4) return show(timeOf(left), timeOf(right));
  draw();
  if (page !== null) openPage(page);
};
canvas.onpointercancel = () => {
  drag = null;
  draw();
};
$("zoom").onclick = ({ target }) => {
  const [from, to] = view;
  const half = (to - from) / 2;
  const moves = { left: [-half, -half], right: [half, half], in: [half / 2, -half / 2], out: [-half, half], all: [-end, end] };
  if (moves[target.value]) show(from + moves[target.value][0], to + moves[target.value][1]);
};
for (const it of document.querySelectorAll("[data-page]")) it.onclick = () => openPage(it.dataset.page);
for (const it of document.querySelectorAll("[data-rank]")) it.style.background = colourOf(it.dataset.rank);
$("close").onclick = () => $("kernel").close();

function setTheme(isDark) {
  root.classList.toggle("dark", isDark);
  draw();
}
$("theme").onclick = () => setTheme(!root.classList.contains("dark"));
dark.onchange = () => setTheme(dark.matches);
addEventListener("resize", draw);
draw();
root.dataset.ready = Math.round(performance.now());
