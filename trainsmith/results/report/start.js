// Draws at once. The transcripts come later in the file, and can be most of it.

const RELOAD_SECONDS = 30;
// A copy that nobody rewrites stops reloading.
const LIVE_SECONDS = 6 * 3600;

drawHead();
drawRuns();
drawFilters();
drawCharts().then(() => {
  document.body.dataset.drawn = performance.now();
  setInterval(() => {
    const inUse = byId("episode").open || byId("filters").contains(document.activeElement);
    if (data.live && !inUse && Date.now() / 1000 - data.built < LIVE_SECONDS) location.reload();
  }, 1000 * RELOAD_SECONDS);
});
