// The source and machine-code panes. Only visible rows are in the DOM, so long kernels stay fast.

const ROW_HEIGHT = parseInt(css("row"));
const WAITS_SHOWN = 6;
const BLAMED_SHARE = 0.02; // a line that causes this share of warp cycles is wrapped, and not cut
let picked = null; // the selected instruction or line
let related = new Set(); // its lines or instructions in the other pane
let causes = new Set(); // the instructions that it mostly waits for

const HUES = { caused: css("caused"), waited: css("waited") };
const heat = (kind, share) => `rgb(${HUES[kind]} / ${Math.min(0.75, 1.15 * Math.sqrt(share))})`;

function heatCell(kind, table) {
  const share = shareOf(table);
  if (share < 0.0005) return element("span", { className: "heat" });
  return element("span", { className: "heat", style: `background: ${heat(kind, share)}` }, percent(share));
}

const isBlamed = (it) => Boolean(it.all && (it.finding || shareOf(it.caused) >= BLAMED_SHARE));

function rowOf(it) {
  if (it.path) return element("div", { className: "row file", title: it.path }, it.path);
  const row = element(
    "div",
    { className: "row", title: it.text.trim(), onclick: () => jumpTo(it) },
    heatCell("caused", it.caused),
    heatCell("waited", it.stalls),
    element("span", { className: "number" }, String(it.number ?? it.place)),
    element("span", { className: "text" }, it.text),
    causes.has(it) && element("span", { className: "tag cause" }, "waited for"),
    it.own?.length < it.all?.length && element("span", { className: "count" }, "with calls"),
    it.finding && element("span", { className: "tag" }, it.finding),
    it.executed && element("span", { className: "count" }, siScaled(it.executed).replace(" ", "")),
  );
  const states = { picked: it === picked, related: related.has(it), unused: !it.executed, gap: it.afterGap, blamed: isBlamed(it) };
  for (const state in states) row.classList.toggle(state, Boolean(states[state]));
  return row;
}

/** A scrolling pane of files, lines or instructions, with a heat map of the whole list. */
class Listing {
  constructor(pane, items) {
    this.items = items;
    items.forEach((it, index) => (it.index = index));
    this.rows = element("div", { className: "rows" });
    this.list = element("div", { className: "list", tabIndex: 0 }, this.rows);
    this.map = element("canvas", { className: "map", width: 1, height: 150, title: "Where waits are caused" });
    pane.append(this.list, this.map);
    this.list.onscroll = () => this.draw();
    this.map.onclick = (event) => this.centre((event.offsetY / this.map.clientHeight) * items.length);
    this.measure();
    // Measuring may resize the list, which an observer's own callback must not do.
    new ResizeObserver(() => requestAnimationFrame(() => this.measure())).observe(this.list);
    this.drawMap();
  }

  /** Finds where each row starts, which depends on how the blamed lines wrap at this width. */
  measure() {
    const blamed = new Map(this.items.filter(isBlamed).map((it) => [it, rowOf(it)]));
    this.rows.replaceChildren(...blamed.values());
    this.tops = [0];
    for (const it of this.items) this.tops.push(this.tops.at(-1) + (blamed.get(it)?.offsetHeight || ROW_HEIGHT));
    this.rows.style.height = `${this.tops.at(-1)}px`;
    const tallest = maxOf([...$("code").querySelectorAll(".rows")].map((it) => it.offsetHeight));
    $("code").style.setProperty("--tallest", `${tallest}px`);
    this.draw();
  }

  draw() {
    const first = Math.max(0, this.tops.findIndex((top) => top > this.list.scrollTop) - 9);
    const rows = this.items.slice(first, first + this.list.clientHeight / ROW_HEIGHT + 17).map(rowOf);
    rows.forEach((row, index) => (row.style.top = `${this.tops[first + index]}px`));
    this.rows.replaceChildren(...rows);
    this.map.hidden = this.tops.at(-1) <= this.list.clientHeight;
  }

  /** Draws the heat map beside the scroll bar. */
  drawMap() {
    const height = (this.map.height = clamp(this.items.length, 1, 150));
    const shares = new Array(height).fill(0);
    for (const it of this.items) {
      shares[Math.floor((it.index * height) / this.items.length)] += shareOf(it.caused ?? {});
    }
    const context = this.map.getContext("2d");
    shares.forEach((share, y) => {
      context.fillStyle = heat("caused", share);
      context.fillRect(0, y, 1, 1);
    });
  }

  centre(index) {
    const row = clamp(Math.floor(index), 0, this.items.length - 1);
    this.list.scrollTop = (this.tops[row] + this.tops[row + 1] - this.list.clientHeight) / 2;
  }

  reveal(it) {
    const [top, bottom] = [0, 1].map((edge) => this.tops[it?.index + edge] - this.list.scrollTop);
    if (it && (top < 0 || bottom > this.list.clientHeight)) this.centre(it.index);
    this.draw();
  }
}

function sourceRows(file) {
  const sorted = [...file.lines.values()].sort((a, b) => a.number - b.number);
  sorted.forEach((line, i) => (line.afterGap = i && line.number > sorted[i - 1].number + 1));
  return [file, ...sorted];
}

$("source").hidden = !lines.length;
$("no-lines").hidden = Boolean(lines.length);
const sourceList = new Listing($("source"), files.flatMap(sourceRows));
const machineList = new Listing($("machine"), instructions);
const listingOf = (it) => (it.all ? sourceList : machineList);

/** Sums the members' `waitsFor` or `holdsUp` by reason and instruction, and keeps the longest. */
function waitsOf(members, key) {
  const merged = new Map();
  for (const wait of members.flatMap((it) => it[key])) {
    const name = `${wait.other.offset} ${wait.reason}`;
    merged.set(name, { ...wait, cycles: wait.cycles + (merged.get(name)?.cycles ?? 0) });
  }
  const waits = [...merged.values()].filter((it) => !data.notWaits.includes(it.reason));
  waits.sort((a, b) => b.cycles - a.cycles);
  return waits.slice(0, WAITS_SHOWN).filter((it) => it.cycles >= waits[0].cycles / 50);
}

const linkTo = (it, text) =>
  element("button", { className: "go", title: text, onclick: () => jumpTo(it) }, text);

function waitList(id, title, waits) {
  const rows = waits.map(({ other, reason, cycles }) => {
    const share = element("span", {}, cycles < warpCycles / 2000 ? "<0.1%" : percent(cycles / warpCycles));
    return element("div", { className: "wait" }, share, reasonLabel(reason), linkTo(other, describe(other)));
  });
  const none = !rows.length && element("p", { className: "dim" }, "Nothing");
  return element("div", { id, className: "waits" }, element("b", {}, title), ...rows, none);
}

const waitingCaused = (it) =>
  sum(Object.entries(it.caused).map(([reason, cycles]) => (data.notWaits.includes(reason) ? 0 : cycles)));
const hottestFirst = (members) => [...members].sort((a, b) => waitingCaused(b) - waitingCaused(a));

/** Selects an instruction or a line, and shows what it waits for and what waits for it. */
function pick(it) {
  const members = it.all ?? [it];
  const waits = waitsOf(members, "waitsFor");
  const hottest = hottestFirst(members)[0];
  picked = it;
  $("rank").textContent = "";
  related = new Set(it.all ?? it.chain);
  causes = new Set(waits.filter((wait) => wait.cycles >= waits[0].cycles / 5).map((wait) => wait.other));
  sourceList.reveal(it.all ? it : it.chain[0]);
  machineList.reveal(hottest);

  const facts = [`${integer(it.executed)} ${words.warp} instructions`, it.remarks].filter(Boolean).join("; ");
  const chain = (it.chain ?? []).flatMap((line, i) => [i ? ", inlined at " : ". From ", linkTo(line, line.place)]);
  $("detail").replaceChildren(
    element("h4", {}, `${it.place}  ${it.text.trim()}`),
    element("p", { className: "dim" }, facts, ...chain),
    element(
      "div",
      { className: "columns" },
      waitList("waits-for", "It waits for", waits),
      waitList("holds-up", "It holds up", waitsOf(members, "holdsUp")),
    ),
  );
}
