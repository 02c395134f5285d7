// The source and machine-code panes. Only visible rows are in the DOM, so long kernels stay fast.

const ROW_HEIGHT = parseInt(css("row"));
const WAITS_SHOWN = 6;
const backStack = []; // earlier selections, for the Back button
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

function rowOf(it) {
  if (it.path) return element("div", { className: "row file", title: it.path }, it.path);
  const row = element(
    "div",
    { className: "row", title: it.text.trim(), onclick: () => pick(it) },
    heatCell("caused", it.caused),
    heatCell("waited", it.stalls),
    element("span", { className: "number" }, String(it.number ?? it.place)),
    element("span", { className: "text" }, it.text),
    causes.has(it) && element("span", { className: "tag cause" }, "waited for"),
    it.own?.length < it.all?.length && element("span", { className: "count" }, "with calls"),
    it.finding && element("span", { className: "tag" }, it.finding),
    it.executed && element("span", { className: "count" }, siScaled(it.executed).replace(" ", "")),
  );
  const states = { picked: it === picked, related: related.has(it), unused: !it.executed, gap: it.afterGap };
  for (const state in states) row.classList.toggle(state, Boolean(states[state]));
  return row;
}

/** A scrolling pane of files, lines or instructions, with a heat map of the whole list. */
class Listing {
  constructor(pane, items) {
    this.items = items;
    items.forEach((it, index) => (it.index = index));
    this.rows = element("div", { className: "rows", style: `height: ${items.length * ROW_HEIGHT}px` });
    this.list = element("div", { className: "list", tabIndex: 0 }, this.rows);
    this.map = element("canvas", { className: "map", width: 1, height: 150, title: "Where waits are caused" });
    pane.append(this.list, this.map);
    this.list.onscroll = () => this.draw();
    this.list.onkeydown = (event) => this.step(event);
    this.map.onclick = (event) => this.centre((event.offsetY / this.map.clientHeight) * items.length);
    new ResizeObserver(() => this.draw()).observe(this.list);
    this.drawMap();
  }

  draw() {
    const first = Math.max(0, Math.floor(this.list.scrollTop / ROW_HEIGHT) - 8);
    const rows = this.items.slice(first, first + this.list.clientHeight / ROW_HEIGHT + 17).map(rowOf);
    rows.forEach((row, index) => (row.style.top = `${(first + index) * ROW_HEIGHT}px`));
    this.rows.replaceChildren(...rows);
    this.map.hidden = this.items.length * ROW_HEIGHT <= this.list.clientHeight;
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
    this.list.scrollTop = (index + 0.5) * ROW_HEIGHT - this.list.clientHeight / 2;
  }

  reveal(it) {
    const top = it?.index * ROW_HEIGHT - this.list.scrollTop;
    if (it && (top < 0 || top > this.list.clientHeight - ROW_HEIGHT)) this.centre(it.index);
    this.draw();
  }

  step(event) {
    const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!direction || this.items[picked?.index] !== picked) return;
    event.preventDefault();
    let next = this.items[picked.index + direction];
    if (next?.path) next = this.items[picked.index + 2 * direction];
    if (next) pick(next);
  }
}

function sourceRows(file) {
  const sorted = [...file.lines.values()].sort((a, b) => a.number - b.number);
  sorted.forEach((line, i) => (line.afterGap = i && line.number > sorted[i - 1].number + 1));
  return [file, ...sorted];
}

const sourceList = new Listing($("source"), files.flatMap(sourceRows));
const machineList = new Listing($("machine"), instructions);
const tallest = Math.max(sourceList.items.length, instructions.length) * ROW_HEIGHT;
$("code").style.setProperty("--tallest", `${tallest}px`);
$("source").hidden = !lines.length;
$("no-lines").hidden = Boolean(lines.length);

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
  element("button", { className: "go", title: text, onclick: () => pick(it) }, text);

function waitList(id, title, waits) {
  const rows = waits.map(({ other, reason, cycles }) => {
    const share = element("span", {}, cycles < warpCycles / 2000 ? "<0.1%" : percent(cycles / warpCycles));
    return element("div", { className: "wait" }, share, reasonLabel(reason), linkTo(other, describe(other)));
  });
  const none = !rows.length && element("p", { className: "dim" }, "Nothing");
  return element("div", { id }, element("b", {}, title), ...rows, none);
}

const waitingCaused = (it) =>
  sum(Object.entries(it.caused).map(([reason, cycles]) => (data.notWaits.includes(reason) ? 0 : cycles)));
const hottestFirst = (members) => [...members].sort((a, b) => waitingCaused(b) - waitingCaused(a));

/** Selects an instruction or a line, and shows what it waits for and what waits for it. */
function pick(it, remember = true) {
  if (remember && picked && picked !== it) backStack.push(picked);
  $("back").disabled = !backStack.length;
  const members = it.all ?? [it];
  const waits = waitsOf(members, "waitsFor");
  const hottest = hottestFirst(members)[0];
  picked = it;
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

function showInCode(it) {
  $("code").scrollIntoView();
  pick(it);
}

const ranking = hottestFirst(instructions);
$("hottest").onclick = () => ranking.length && pick(ranking[(ranking.indexOf(picked) + 1) % ranking.length]);
$("back").onclick = () => pick(backStack.pop(), false);
$("find").onkeydown = ({ key, shiftKey, target }) => {
  const wanted = target.value.trim().toLowerCase();
  if (key !== "Enter" || !wanted) return;
  const found = [...sourceList.items, ...instructions].filter(
    (it) => !it.path && `${it.all ? "" : it.place} ${it.text}`.toLowerCase().includes(wanted),
  );
  const at = found.indexOf(picked);
  const next = (shiftKey ? Math.max(at, 0) + found.length - 1 : at + 1) % found.length;
  $("found").textContent = found.length ? `${integer(next + 1)} of ${integer(found.length)}` : "Not found";
  if (found.length) pick(found[next]);
};
for (const button of document.querySelectorAll("[data-offset]")) {
  button.onclick = () => showInCode(byOffset.get(Number(button.dataset.offset)));
}
if (ranking.length) pick(byOffset.get(data.findings[0]?.[1][0]) ?? ranking[0]);
