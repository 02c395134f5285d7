// The ways to move through the code: links, "Next hottest", search, the arrow keys and Back.
// A visit is a selection, as `pane` and `index`, and the number of visits before it, as `depth`.

// A frame shares its history with the notebook around it, so there the page keeps its own.
const ownsHistory = window === window.top;
const framedVisits = [];
let depth = 0;

const visitOf = (it) => ({ pane: it?.all ? "source" : "machine", index: it?.index, depth });
const selectionOf = ({ pane, index }) => (pane === "source" ? sourceList : machineList).items[index];
const focusPicked = () => picked && listingOf(picked).list.focus({ preventScroll: true });

/** Records the present selection for Back, and starts a visit to `next`. */
function remember(next) {
  const leaving = visitOf(picked);
  try {
    if (ownsHistory) {
      history.replaceState(leaving, "");
      history.pushState({ ...visitOf(next), depth: depth + 1 }, "");
    } else framedVisits.push(leaving);
  } catch {
    return; // Browsers refuse entries that come too fast, as when Enter is held down.
  }
  depth += 1;
  $("back").disabled = false;
}

function restore(visit) {
  depth = visit.depth;
  $("back").disabled = !depth;
  const it = selectionOf(visit);
  if (it && !it.path) pick(it);
}

function goBackTo(visit) {
  restore(visit);
  if (!$("code").contains(document.activeElement) || document.activeElement.disabled) focusPicked();
}

/** Selects `it` as a new visit. The arrow keys' steps, in contrast, leave no history. */
function select(it) {
  if (it !== picked) remember(it);
  pick(it);
}

function jumpTo(it) {
  select(it);
  focusPicked();
}

function showInCode(it) {
  remember(it); // before scrolling, so that the browser's Back returns to the link
  $("code").scrollIntoView();
  pick(it);
  focusPicked();
}

addEventListener("popstate", ({ state }) => state && goBackTo(state));
$("back").onclick = () => (ownsHistory ? history.back() : goBackTo(framedVisits.pop()));

$("code").onkeydown = (event) => {
  const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!direction || !picked) return;
  event.preventDefault();
  const { items } = listingOf(picked);
  let next = items[picked.index + direction];
  if (next?.path) next = items[picked.index + 2 * direction];
  if (next) pick(next);
  focusPicked();
};

const ranking = hottestFirst(instructions.filter(waitingCaused));
let rank = 0; // of the instruction that "Next hottest" showed last, from 1
$("hottest").disabled = !ranking.length;
$("hottest").onclick = () => {
  rank = (rank % ranking.length) + 1;
  select(ranking[rank - 1]);
  const share = percent(waitingCaused(picked) / warpCycles);
  $("rank").textContent = `Hottest ${integer(rank)} of ${integer(ranking.length)}: stalls for it take ${share} of ${words.warp} cycles`;
};

$("find").onkeydown = ({ key, shiftKey, target }) => {
  const wanted = target.value.trim().toLowerCase();
  if (key !== "Enter" || !wanted) return;
  const found = [...sourceList.items, ...instructions].filter(
    (it) => !it.path && `${it.all ? "" : it.place} ${it.text}`.toLowerCase().includes(wanted),
  );
  const at = found.indexOf(picked);
  const next = (shiftKey ? Math.max(at, 0) + found.length - 1 : at + 1) % found.length;
  $("found").textContent = found.length ? `${integer(next + 1)} of ${integer(found.length)}` : "Not found";
  if (found.length) select(found[next]);
};
for (const button of document.querySelectorAll("[data-offset]")) {
  const it = byOffset.get(Number(button.dataset.offset));
  button.onclick = () => showInCode("wholeLine" in button.dataset ? (it.chain[0] ?? it) : it);
}

if (instructions.length) pick(byOffset.get(data.findings[0]?.[1][0]) ?? ranking[0] ?? instructions[0]);
if (ownsHistory && history.state) restore(history.state); // after a reload
