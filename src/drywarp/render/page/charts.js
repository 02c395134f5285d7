// All plots except the timeline's. Each `draw` function redraws in the current theme and width.

const LEVEL_COLOURS = { l1: "#2fa360", shared: "#f08a30", l2: "#9a66dd", last_level: "#45c0d6", dram: "#3f7fe0" };
const PLACES_SHOWN = 10;
const MAX_LABEL_LINES = 3;
const LABEL_LINE_HEIGHT = 15; // pixels
const BAR_HEIGHT = 24; // pixels
const CHARACTER_WIDTH = 6.7; // pixels, in labels of code

/** Draws a plot in the page's style. `clicked`, if given, receives each clicked point. */
function plot(target, traces, { xaxis, yaxis, ...layout }, clicked) {
  const axis = { gridcolor: css("rule"), linecolor: css("rule"), zeroline: false, automargin: true, fixedrange: true };
  const common = {
    width: target.clientWidth,
    font: { color: css("ink"), size: 12, family: getComputedStyle(document.body).fontFamily },
    paper_bgcolor: css("card"),
    plot_bgcolor: css("card"),
    hoverlabel: { bgcolor: css("page"), bordercolor: css("dim"), font: { color: css("ink") }, align: "left" },
    hovermode: "closest",
    margin: { l: 8, r: 12, t: 6, b: 8 },
    showlegend: false,
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
  };
  const config = { displayModeBar: false, showTips: false, typesetMath: false, doubleClick: false };
  Plotly.react(target, traces.map((it) => ({ hoverinfo: "text", ...it })), { ...common, ...layout }, config);
  target.removeAllListeners("plotly_click");
  if (clicked) target.on("plotly_click", ({ points }) => clicked(points[0]));
}

const axisTitle = (text) => ({ text, font: { size: 12, color: css("dim") }, standoff: 6 });
const tooltip = (...rows) => rows.filter(Boolean).map((it) => escaped(shortened(it, 90))).join("<br>");

const shareAxis = (target) => ({ tickformat: ".0%", nticks: target.clientWidth > 500 ? 6 : 3, tickangle: 0 });

/** An axis of rows from the top down. Rows are keyed by index, since labels may repeat. */
const rowAxis = (labels) => ({
  tickvals: labels.map((_, i) => i),
  ticktext: labels.map((it) => `${escaped(it)} `),
  range: [labels.length - 0.5, -0.5],
  showgrid: false,
});

/** Breaks text into at most `count` lines of `room` characters, at spaces where that is possible. */
function wrapped(text, room, count) {
  if (count === 1 || text.length <= room) return [shortened(text, room)];
  const space = text.lastIndexOf(" ", room - 1) + 1;
  const end = space > 0.7 * room ? space : room;
  return [text.slice(0, end), ...wrapped(text.slice(end), room, count - 1)];
}

/** A `rowAxis` whose labels are code, left-aligned within `share` of the plot's width. */
function codeAxis(target, labels, share, maxLines = 1) {
  const room = Math.min(Math.floor((target.clientWidth * share) / CHARACTER_WIDTH), maxOf(labels.map((it) => it.length)));
  const padded = (line) => `${escaped(line.padEnd(room).replaceAll(" ", "\u00a0"))}\u00a0`;
  const ticktext = labels.map((it) => wrapped(it, room, maxLines).map(padded).join("<br>"));
  return { ...rowAxis(labels), ticktext, tickfont: { family: css("mono"), size: 11 } };
}

/** Draws a bar for each row, which has a `title`, a `share`, a `colour` and perhaps a `remark`. */
function shareBars(target, rows, greatest = maxOf(rows.map((it) => it.share))) {
  const bars = {
    type: "bar",
    orientation: "h",
    x: rows.map((it) => it.share),
    text: rows.map((it) => percent(it.share)),
    textposition: "outside",
    cliponaxis: false,
    marker: { color: rows.map((it) => it.colour) },
    hovertext: rows.map(({ title, share, remark }) => tooltip(`${title}: ${percent(share)}`, remark)),
  };
  plot(target, [bars], {
    height: 34 + BAR_HEIGHT * rows.length,
    margin: { l: 8, r: 46, t: 4, b: 8 },
    bargap: 0.3,
    xaxis: { range: [0, greatest || 1], ...shareAxis(target) },
    yaxis: rowAxis(rows.map((it) => it.title)),
  });
}

function drawResources() {
  const rows = data.utilization.map((it) => ({ ...it, colour: css(it.isBound ? "accent" : "quiet") }));
  shareBars($("utilization"), rows, 1);
  const gains = data.sensitivity.map(([title, share]) => ({ title, share, colour: css("good") }));
  if (gains.length) shareBars($("sensitivity"), gains.sort((a, b) => b.share - a.share), 0.5);
}

function drawReasons() {
  const shares = Object.entries(data.stalls).filter(([, share]) => share >= 0.001);
  shares.sort((a, b) => b[1] - a[1]);
  const rows = shares.map(([title, share]) => ({ title, share, colour: colourOf(title), remark: meaningOf(title) }));
  shareBars($("reasons"), rows);
}

let charged = "caused"; // or "stalls", to charge a stall to the instruction that waited
const places = [
  ...lines.filter((it) => it.own.length).map((it) => ({ it, ...sumCounts(it.own) })),
  ...instructions.filter((it) => !it.chain.length).map((it) => ({ it, stalls: it.stalls, caused: it.caused })),
];

function drawPlaces() {
  const top = places
    .map((place) => ({ it: place.it, table: place[charged], share: shareOf(place[charged]) }))
    .filter((row) => row.share >= 0.001)
    .sort((a, b) => b.share - a.share)
    .slice(0, PLACES_SHOWN);
  const labels = top.map(({ it }) => `${it.place}  ${it.text.trim()}`);
  const traces = Object.keys(data.stalls).map((reason) => {
    const x = top.map(({ table }) => (table[reason] ?? 0) / warpCycles);
    const hovertext = x.map((share, i) => tooltip(labels[i], `${reason}: ${percent(share)}`, meaningOf(reason)));
    return { type: "bar", orientation: "h", x, hovertext, marker: { color: colourOf(reason) } };
  });
  const yaxis = codeAxis($("places"), labels, 0.55, MAX_LABEL_LINES);
  const extraLines = maxOf(yaxis.ticktext.map((it) => it.split("<br>").length - 1));
  const layout = {
    height: 34 + (BAR_HEIGHT + LABEL_LINE_HEIGHT * extraLines) * Math.max(1, top.length),
    barmode: "stack",
    bargap: 0.3,
    xaxis: shareAxis($("places")),
    yaxis,
  };
  plot($("places"), traces, layout, (point) => showInCode(top[point.pointIndex].it));
}

// The roofline opens on the precision nearest its peak, or on instructions if there is none.
const roofs = data.operations.map(([title, count, peak, isIssue]) => {
  const unit = isIssue ? "instructions" : title.startsWith("INT") ? "OP" : "FLOP";
  return { title, count, peak, unit, rate: count / data.seconds, order: isIssue ? 0 : count / peak };
});
let roof = [...roofs].sort((a, b) => b.order - a.order)[0];

function drawRoofline() {
  if (!roof || !data.seconds) return;
  const { count, peak, rate, unit } = roof;
  const perSecond = (value) => `${siScaled(value)}${unit.length > 4 ? " " : ""}${unit}/s`;
  const intensities = data.levels.flatMap(({ bytes, peak: bandwidth }) => [count / bytes, peak / bandwidth]);
  const [left, right] = intensities.length ? [Math.min(...intensities) / 4, Math.max(...intensities) * 4] : [0.1, 100];
  const flat = { x: [left, right], y: [peak, peak], mode: "lines", showlegend: false, hoverinfo: "skip" };
  const traces = data.levels.flatMap(({ key, title, bytes, peak: bandwidth }, index) => {
    const color = LEVEL_COLOURS[key];
    // Levels may coincide, so an equal roof is dashed and each marker is smaller than the last.
    const line = { color, width: 2, dash: bandwidth === data.levels[index - 1]?.peak ? "dash" : "solid" };
    const allowed = Math.min(peak, (count / bytes) * bandwidth);
    const hovertext = tooltip(
      `${title}: ${Number((count / bytes).toPrecision(3))} ${unit} a byte`,
      `${perSecond(rate)}, ${percent(rate / allowed)} of its roof`,
    );
    const slope = { x: [left, peak / bandwidth], y: [left * bandwidth, peak], line };
    const marker = { color, size: 17 - 2.5 * index, line: { color: css("card"), width: 1 } };
    return [
      { ...flat, ...slope },
      { x: [count / bytes], y: [rate], mode: "markers", marker, hovertext, name: `${title} ${siScaled(bandwidth)}B/s` },
    ];
  });
  const ridge = Math.min(right, ...data.levels.map((it) => peak / it.peak));
  traces.push({ ...flat, x: [intensities.length ? ridge : left, right], line: { color: css("ink"), width: 1.5 } });
  const note = { xref: "paper", x: 1, xanchor: "right", showarrow: false };
  const lowest = Math.log10(Math.min(rate / 5, peak / 30));
  const decades = Array.from({ length: 19 }, (_, power) => 10 ** power);
  const level = { type: "line", xref: "paper", x0: 0, x1: 1, y0: rate, y1: rate, layer: "below" };
  plot($("roofline"), traces, {
    height: 330,
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemsizing: "constant", itemclick: false, itemdoubleclick: false },
    xaxis: { type: "log", dtick: 1, range: [left, right].map(Math.log10), title: axisTitle(`${capital(unit)} a byte`) },
    yaxis: {
      type: "log",
      tickvals: decades,
      ticktext: decades.map(siScaled),
      range: [lowest, Math.log10(peak) + 0.1 * (Math.log10(peak) - lowest)],
      title: axisTitle(`${capital(unit)} a second`),
    },
    shapes: [{ ...level, line: { color: css("dim"), width: 1, dash: "dot" } }],
    annotations: [
      { ...note, y: Math.log10(peak), yanchor: "bottom", text: `peak ${perSecond(peak)}` },
      { ...note, y: Math.log10(rate), yanchor: "top", yshift: -5, text: `${perSecond(rate)}, ${percent(rate / peak)}` },
    ],
  });
}

const curveBoxes = data.curves.map(() => $("curves").appendChild(element("div")));

function drawCurve({ need, title, now, up_to, warps, slots }, index) {
  const unit = need === "shared" ? 1024 : 1;
  const shown = (amount) => Number((amount / unit).toFixed(2));
  const held = (count) => `${count} of ${slots} ${words.warp}s`;
  const present = warps[up_to.findIndex((it) => it >= now)] ?? 0;
  const steps = {
    x: [0, ...up_to.map(shown)],
    y: [warps[0], ...warps],
    mode: "lines",
    line: { shape: "vh", color: css("accent"), width: 2 },
    hoverinfo: "skip",
  };
  // A line's tooltip is that of its nearest corner, so an invisible bar over each step holds it.
  const starts = [0, ...up_to.slice(0, -1)];
  const areas = {
    type: "bar",
    x: starts.map((it) => it / unit),
    offset: 0,
    width: up_to.map((it, i) => (it - starts[i]) / unit),
    y: up_to.map(() => 1.06 * slots),
    marker: { color: "rgba(0, 0, 0, 0)" },
    hovertext: up_to.map((it, i) => `${i ? `Over ${shown(starts[i])}, up` : "Up"} to ${shown(it)}: ${held(warps[i])}`),
  };
  const marker = { size: 10, color: `rgb(${css("caused")})` };
  const dot = { x: [shown(now)], y: [present], mode: "markers", marker, cliponaxis: false };
  plot(curveBoxes[index], [areas, steps, { ...dot, hovertext: `Now ${shown(now)}: ${held(present)}` }], {
    height: 200,
    hoverdistance: 4,
    xaxis: { title: axisTitle(title), range: [0, shown(maxOf(up_to))] },
    yaxis: { range: [0, 1.06 * slots], dtick: slots / 4 },
  });
}

function drawOccupancy() {
  data.curves.forEach(drawCurve);
  if (!data.residency.length) return;
  const bars = {
    type: "bar",
    x: data.residency.map((_, i) => (i + 0.5) / data.residency.length),
    y: data.residency,
    marker: { color: css("quiet") },
    hovertext: data.residency.map((it) => `${it} of ${data.residentBlocks} ${words.block}s`),
  };
  plot($("residency"), [bars], {
    height: 110,
    bargap: 0.06,
    margin: { l: 8, r: 20, t: 6, b: 8 },
    xaxis: { tickformat: ".0%", range: [0, 1] },
    yaxis: { range: [0, 1.06 * data.residentBlocks], tickvals: [0, data.residentBlocks] },
  });
}

$("roofs").append(...roofs.map((it, value) => element("button", { value, ariaPressed: it === roof }, it.title)));
onChoice("roofs", (index) => {
  roof = roofs[index];
  drawRoofline();
});
onChoice("charged", (key) => {
  charged = key;
  drawPlaces();
});
