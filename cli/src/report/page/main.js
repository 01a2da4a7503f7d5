// Puts the drawings together.

byId("drawings").hidden = false;
drawTopology();
startMatrix();
drawMatrix();
addEventListener("themed", drawMatrix);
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
