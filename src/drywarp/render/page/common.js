// Unpacks the report's data, and defines shared helpers. All scripts are joined into one module.
// The user's text must enter the document only as text nodes, and plots only through `escaped`.

const $ = (id) => document.getElementById(id);
const root = document.documentElement;
const dark = matchMedia("(prefers-color-scheme: dark)");
root.classList.toggle("dark", dark.matches);

async function unpack(id) {
  const text = atob($(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

const data = JSON.parse(await unpack("data"));
const words = data.words; // the vendor's terms, such as "wave" for "warp"
const reasons = new Map(Object.entries(data.reasons));

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Marks the clicked button of group `id` as pressed, and calls `chosen` with its value. */
function onChoice(id, chosen) {
  $(id)?.addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    for (const it of $(id).querySelectorAll("[aria-pressed]")) it.ariaPressed = it === target;
    chosen(target.value);
  });
}

const sum = (values) => values.reduce((total, it) => total + it, 0);
const maxOf = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const clamp = (value, least, greatest) => Math.max(least, Math.min(value, greatest));
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const escaped = (text) => text.replace(/[&<>]/g, (it) => `&#${it.charCodeAt(0)};`);
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const hex = (offset) => offset.toString(16).padStart(4, "0");
const integer = new Intl.NumberFormat("en-US").format;
const css = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();
const colourOf = (reason) => reasons.get(reason)?.[0] ?? "#8a8f98";
const meaningOf = (reason) => (reasons.has(reason) ? `The ${words.warp} ${reasons.get(reason)[1]}.` : "");

/** Formats a value as three digits and an SI prefix, such as "3.35 T". */
function siScaled(value) {
  const step = clamp(Math.floor(Math.log10(value * 1.0005) / 3), 0, 5);
  return `${Number((value / 1000 ** step).toPrecision(3))} ${["", "k", "M", "G", "T", "P"][step]}`;
}

function reasonLabel(reason) {
  const swatch = element("i", { className: "swatch", style: `background: ${colourOf(reason)}` });
  return element("span", { title: meaningOf(reason) }, swatch, reason);
}

// Instructions and source lines both have `text`, `executed`, and `stalls` and `caused` by reason.
// A line's `own` lists its instructions, and its `all` adds those of the calls inlined there.
// An instruction's `chain` lists its line and then the lines of the calls that inlined it.
const instructions = data.instructions;
const byOffset = new Map(instructions.map((it) => [it.offset, it]));
const warpCycles = sum(instructions.map((it) => sum(Object.values(it.stalls)))) || 1;
const shareOf = (table) => sum(Object.values(table)) / warpCycles;
const files = data.files.map(([path]) => ({ path, lines: new Map() }));

function lineAt(file, number) {
  const { path, lines } = files[file];
  if (!lines.has(number)) {
    const place = `${path.split(/[\\/]/).pop()}:${number}`;
    lines.set(number, { number, place, text: data.files[file][1][number] ?? "", own: [], all: [] });
  }
  return lines.get(number);
}

function sumCounts(members) {
  const group = { executed: sum(members.map((it) => it.executed)) };
  for (const key of ["stalls", "caused"]) {
    const table = (group[key] = Object.create(null));
    for (const it of members) for (const r in it[key]) table[r] = (table[r] ?? 0) + it[key][r];
  }
  return group;
}

data.files.forEach(([, texts], file) => Object.keys(texts).forEach((it) => lineAt(file, Number(it))));
for (const it of instructions) {
  Object.assign(it, { place: hex(it.offset), holdsUp: [], chain: it.chain.map((at) => lineAt(...at)) });
  it.chain[0]?.own.push(it);
  for (const line of new Set(it.chain)) line.all.push(it);
}
for (const it of instructions) {
  it.waitsFor = it.waitsFor
    .map(([offset, reason, cycles]) => ({ other: byOffset.get(offset), reason, cycles }))
    .filter((wait) => wait.other);
  for (const wait of it.waitsFor) wait.other.holdsUp.push({ ...wait, other: it });
}
const lines = files.flatMap((file) => [...file.lines.values()]);
for (const line of lines) Object.assign(line, sumCounts(line.all));
for (const [kind, offsets] of data.findings) {
  for (const it of offsets.map((offset) => byOffset.get(offset)).filter(Boolean)) {
    it.finding ??= kind;
    if (it.chain.length) it.chain[0].finding ??= kind;
  }
}

/** Formats an instruction's offset, text and source line. */
function describe(it) {
  return `${it.place}  ${it.text}${it.chain.length ? `  (${it.chain[0].place})` : ""}`;
}
