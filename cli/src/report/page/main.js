// Puts the page together.

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", dark);
  drawMatrix();
}

document.title = `${data.outcome}: ${data.name} – wireup`;
byId("name").textContent = data.name;
fill(byId("footer"), {}, [`Made by wireup ${data.version} with `, html("code", {}, data.command)]);
byId("page").hidden = false;
drawVerdict();
drawTopology();
startMatrix();

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").addEventListener("click", () => {
  setTheme(document.documentElement.dataset.theme !== "dark");
});
setTheme(prefersDark.matches);
startSequence();

let pageWidth = byId("page").clientWidth;
new ResizeObserver(() => {
  if (pageWidth === byId("page").clientWidth) return;
  pageWidth = byId("page").clientWidth;
  requestAnimationFrame(() => {
    drawMatrix();
    drawArrows();
  });
}).observe(byId("page"));
