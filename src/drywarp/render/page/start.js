// Loads plotly and draws the plots, at first and whenever the theme or the width changes.

for (const button of document.querySelectorAll("[data-section]")) {
  // These are buttons because, in a notebook's frame, a link would lead to the notebook's address.
  button.onclick = () => {
    remember(picked);
    $(button.dataset.section).scrollIntoView();
  };
}
document.head.append(element("script", { textContent: await unpack("library") }));

async function drawAll() {
  for (const draw of [drawRoofline, drawResources, drawReasons, drawPlaces, drawWarps, drawWaterfall, drawOccupancy]) {
    draw();
    await new Promise((resume) => setTimeout(resume));
  }
}

function setTheme(isDark) {
  root.classList.toggle("dark", isDark);
  drawAll();
}
$("theme").onclick = () => setTheme(!root.classList.contains("dark"));
dark.onchange = () => setTheme(dark.matches);
root.classList.toggle("dark", dark.matches); // it may have changed while the library loaded

let drawnWidth = document.body.clientWidth;
let redrawing;
new ResizeObserver(() => {
  if (drawnWidth === document.body.clientWidth) return;
  drawnWidth = document.body.clientWidth;
  clearTimeout(redrawing);
  redrawing = setTimeout(drawAll, 100);
}).observe(document.body);

await drawAll();
root.dataset.ready = Math.round(performance.now());
