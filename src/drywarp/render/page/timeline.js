// Two plots: a heat map of all warps over time, and a waterfall of one warp's instructions.
// The heat map is resampled at each zoom, to about one column per pixel, so its cost is bounded.

const STEPS_SHOWN = 24;
const MAX_CELLS = 40_000;
const MIN_ZOOM_CYCLES = 16;
const slots = data.slots; // each warp slot lists the warps that occupy it in turn
slots.forEach((row, slot) => row.forEach((it) => (it.slot = slot)));
const warps = slots.flat();
const issuing = "ISSUED" in data.stalls ? "ISSUED" : "selected";
const states = [...new Set([issuing, ...warps.flatMap((it) => it.reasons.filter((_, i) => it.issued[i] > it.waiting[i]))])];
const span = [
  Math.min(...slots.map(([it]) => it.waiting[0])),
  maxOf(warps.map((it) => Math.max(maxOf(it.done), maxOf(it.issued) + 1))),
];
let range = span; // the cycles in view
let followed; // the waterfall's warp, and the index of its first row

const warpName = (it) => `${words.block} ${it.block}, ${words.warp} ${it.warp}`;
const codeAt = (offset) => (byOffset.has(offset) ? describe(byOffset.get(offset)) : hex(offset ?? 0));

/** Returns the index of the warp's first instruction that issues in `cycle` or later. */
function stepAt(warp, cycle) {
  let [low, high] = [0, warp.issued.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (warp.issued[middle] < cycle) low = middle + 1;
    else high = middle;
  }
  return low;
}

function stepTooltip(warp, i) {
  const waited = warp.issued[i] - warp.waiting[i];
  return ((warp.tooltips ??= [])[i] ??= tooltip(
    codeAt(warp.offsets[i]),
    waited > 0 && `waits ${integer(waited)} cycles, most of them in ${warp.reasons[i]}`,
    waited > 0 && `for ${codeAt(warp.causes[i])}`,
    `${warpName(warp)} issues it in cycle ${integer(warp.issued[i])}`,
    `its result takes ${integer(warp.done[i] - warp.issued[i])} cycles`,
  ));
}

const warpAt = (row, cycle) => row.findLast((it) => it.waiting[0] <= cycle) ?? row[0];

/** Returns what a slot does in a cycle: `state`, an index into `states`, and a tooltip's `text`. */
function sample(row, cycle) {
  const warp = warpAt(row, cycle);
  let i = stepAt(warp, cycle);
  if (warp.waiting[i] > cycle) i -= 1; // on AMD, an issue lasts until the next turn
  if (warp.issued[i] === undefined) return { state: null, text: "" };
  return { state: warp.issued[i] <= cycle ? 0 : states.indexOf(warp.reasons[i]), text: stepTooltip(warp, i) };
}

function drawWarps() {
  if (!warps.length) return;
  const target = $("warps");
  const width = Math.ceil((range[1] - range[0]) / clamp(MAX_CELLS / slots.length, 100, target.clientWidth));
  const first = Math.floor(range[0]);
  // The sampled cycle moves within its column, so that a loop's period does not alias into stripes.
  const cycles = Array.from(
    { length: Math.ceil((range[1] - first) / width) },
    (_, i) => first + i * width + Math.floor(width * ((i * 0.618) % 1)),
  );
  const samples = slots.map((row) => cycles.map((cycle) => sample(row, cycle)));
  const [z, hovertext] = ["state", "text"].map((part) => samples.map((row) => row.map((it) => it[part])));
  const row = clamp(Math.floor(440 / slots.length), 3, 20);
  const colorscale = states.flatMap((it, i) => [i, i + 1].map((edge) => [edge / states.length, colourOf(it)]));
  const cells = { type: "heatmap", z, hovertext, x0: first + width / 2, dx: width, y0: 0, dy: 1, ygap: row > 4 ? 1 : 0 };
  const colours = { colorscale, zmin: -0.5, zmax: states.length - 0.5, showscale: false, hoverongaps: false };
  const groups = slots.flatMap(([it], i) => (it.scheduler === slots[i - 1]?.[0].scheduler ? [] : [i]));
  const rule = { type: "line", xref: "paper", x0: 0, x1: 1, line: { color: css("card"), width: 4 } };
  const layout = {
    height: 56 + row * slots.length,
    dragmode: "zoom",
    xaxis: { range: [...range], fixedrange: false, tickformat: ",d", title: axisTitle("Cycles") },
    yaxis: {
      ...rowAxis(groups.map((i) => `${words.scheduler} ${slots[i][0].scheduler}`)),
      tickvals: groups.map((start, i) => (start + (groups[i + 1] ?? slots.length) - 1) / 2),
      range: [slots.length - 0.5, -0.5],
    },
    shapes: [...groups.slice(1).map((i) => ({ ...rule, y0: i - 0.5, y1: i - 0.5 })), outline()],
  };
  plot(target, [{ ...cells, ...colours }], layout, ({ pointIndex: [slot, column] }) => {
    const warp = warpAt(slots[slot], cycles[column]);
    follow(warp, stepAt(warp, cycles[column]) - STEPS_SHOWN / 2);
  });
  target.removeAllListeners("plotly_relayout");
  target.on("plotly_relayout", (change) => {
    if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) zoomTo(...target.layout.xaxis.range);
  });
}

function followedSteps() {
  const count = Math.min(STEPS_SHOWN, followed.warp.issued.length);
  return Array.from({ length: count }, (_, i) => followed.first + i);
}

/** Returns the heat map's box around the instructions that the waterfall shows. */
function outline() {
  const [warp, steps, y] = [followed.warp, followedSteps(), followed.warp.slot];
  const box = { x0: warp.waiting[steps[0]], x1: warp.issued[steps.at(-1)] + 1, y0: y - 0.5, y1: y + 0.5 };
  return { type: "rect", ...box, line: { color: css("ink"), width: 2 } };
}

function drawWaterfall() {
  if (!warps.length) return;
  const [target, warp, steps] = [$("waterfall"), followed.warp, followedSteps()];
  const column = (key) => steps.map((i) => warp[key][i]);
  const common = { y: steps.map((_, i) => i), hovertext: steps.map((i) => stepTooltip(warp, i)) };
  const bars = (from, to, width, color) => {
    const x = steps.map((i) => warp[to][i] - warp[from][i]);
    return { ...common, type: "bar", orientation: "h", base: column(from), x, width, marker: { color } };
  };
  const marker = { symbol: "diamond", size: 8, color: css("ink") };
  const traces = [
    bars("waiting", "issued", 0.7, column("reasons").map(colourOf)),
    bars("issued", "done", 0.2, css("dim")),
    { ...common, x: column("issued"), mode: "markers", marker },
  ];
  const labels = column("offsets").map((offset) => `${hex(offset ?? 0)}  ${byOffset.get(offset)?.text ?? ""}`);
  const layout = {
    height: 56 + 17 * steps.length,
    barmode: "overlay",
    dragmode: "zoom",
    xaxis: { tickformat: ",d", fixedrange: false, title: axisTitle("Cycles") },
    yaxis: codeAxis(target, labels, 0.36),
  };
  plot(target, traces, layout, ({ pointIndex }) => {
    const it = byOffset.get(warp.offsets[steps[pointIndex]]);
    if (it) showInCode(it);
  });
  const part = `${integer(steps[0] + 1)} to ${integer(steps.at(-1) + 1)} of ${integer(warp.issued.length)}`;
  $("followed").textContent = `${capital(warpName(warp))}: instructions ${part}`;
}

function setFollowed(warp, first) {
  followed = { warp, first: clamp(first, 0, warp.issued.length - STEPS_SHOWN) };
}

function follow(warp, first) {
  setFollowed(warp, first);
  drawWarps();
  drawWaterfall();
}

function zoomTo(from, to) {
  const length = Math.min(Math.max(to - from, MIN_ZOOM_CYCLES), span[1] - span[0]);
  const start = clamp((from + to - length) / 2, span[0], span[1] - length);
  range = [start, start + length];
  drawWarps();
}

onChoice("zoom", (move) => {
  const moves = { left: [-0.5, -0.5], right: [0.5, 0.5], in: [1 / 3, -1 / 3], out: [-1, 1] };
  zoomTo(...(moves[move]?.map((by, i) => range[i] + by * (range[1] - range[0])) ?? span));
});
// "Reset zoom" is a step of 0, since a redraw fits the axis to the instructions shown.
onChoice("step", (direction) => follow(followed.warp, followed.first + (direction * STEPS_SHOWN) / 2));
$("legend")?.append(...states.map(reasonLabel));

if (warps.length) {
  // The waterfall opens on the first warp's longest wait.
  const waits = warps[0].issued.map((cycle, i) => cycle - warps[0].waiting[i]);
  setFollowed(warps[0], waits.indexOf(maxOf(waits)) - (STEPS_SHOWN * 2) / 3);
}
