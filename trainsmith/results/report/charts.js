// The charts. Their x is the number of steps since the start of the first run of the chain.

const COLOURS = ["#0b66c3", "#d55e00", "#009e73", "#aa4499", "#b8860b", "#3aa6d8", "#882255", "#667788"];
const GREY = "#7a8594";
const MOST_CAUSES = 7;
// plotly draws its toolbar over the top of a chart, so the margin there leaves it room.
const TOOLBAR_HEIGHT = 34;
const colour = (index) => COLOURS[index % COLOURS.length];
// plotly reads a few HTML tags, links among them, in a name.
const inert = (name) => visible(name).replace(/[&<>]/g, (c) => `&#${c.charCodeAt(0)};`);
const namesIn = (steps, pick) => [...new Set(steps.flatMap((step) => Object.keys(pick(step))))].sort();

function line(name, steps, pick, color, dash = "solid", more = {}) {
  const known = steps.filter((step) => pick(step) != null);
  const mode = known.length > 1 && (dash !== "solid" || known.length > 20) ? "lines" : "lines+markers";
  return {
    name: inert(name), x: known.map((step) => step.x), y: known.map(pick), mode, legendgroup: inert(name),
    line: { color, dash, width: 2 }, marker: { size: 5 }, yhoverformat: ".3f", ...more,
  };
}

// `pick` gives [mean, low, high].
function withInterval(name, steps, pick, color) {
  const known = steps.filter((step) => pick(step)?.[1] != null);
  const mean = line(name, steps, (step) => pick(step)?.[0], color);
  if (known.length === 1) {
    const [centre, low] = pick(known[0]);
    const array = mean.x.map((x) => (x === known[0].x ? centre - low : 0));
    return [{ ...mean, error_y: { array, color, thickness: 1 } }];
  }
  const back = known.toReversed();
  const band = {
    x: [...known, ...back].map((step) => step.x), legendgroup: inert(name),
    y: [...known.map((step) => pick(step)[1]), ...back.map((step) => pick(step)[2])],
    fill: "toself", fillcolor: `${color}26`, mode: "none", hoverinfo: "skip", showlegend: false,
  };
  return [band, mean];
}

function bars(name, steps, pick, color) {
  return { type: "bar", name: inert(name), x: steps.map((step) => step.x), y: steps.map(pick), marker: { color } };
}

function plot(place, traces, layout) {
  const axis = { gridcolor: "#eceff3", zeroline: false };
  const span = Math.max(...traces.flatMap((trace) => trace.x), 0);
  return Plotly.newPlot(place, traces, {
    // Fixed, since a margin that fits itself to the labels draws each chart again.
    margin: { l: 44, r: layout.yaxis2 ? 32 : 8, t: TOOLBAR_HEIGHT, b: 36 },
    font: { size: 11 }, hovermode: "x unified", barmode: "stack",
    showlegend: true, legend: { orientation: "h", y: -0.2, yanchor: "top", traceorder: "normal", tracegroupgap: 0 },
    ...layout,
    xaxis: { ...axis, title: { text: "step", standoff: 2 }, ...(span < 10 && { dtick: 1 }), ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  }, {
    responsive: true, displaylogo: false, showSendToCloud: false,
    modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]], toImageButtonOptions: { format: "svg" },
  });
}

function chartList() {
  const steps = data.steps.filter((step) => step.train), pooled = steps.filter((step) => step.pool);
  // Where two runs meet, both may have measured the same agent. The later one stands.
  const rounds = [...new Map(data.steps.filter((step) => step.held_out).map((step) => [step.x, step])).values()];
  const measure = (name, key, index, of = steps, part = "train") =>
    withInterval(name, of, (step) => step[part].means[key], colour(index));
  const unchanged = (of, part) => line("a job that changes nothing", of, (step) => step[part].unchanged, GREY, "dash");
  const share = { yaxis: { range: [0, 1.04], tickformat: ".0%" } }, score = { yaxis: { range: [0, 1.04] } };

  const total = (name) => steps.reduce((sum, step) => sum + (step.train.failures[name] ?? 0), 0);
  const causes = namesIn(steps, (step) => step.train.failures).sort((a, b) => total(b) - total(a));
  const rare = causes.slice(MOST_CAUSES);
  const others = (step) => rare.reduce((sum, name) => sum + (step.train.failures[name] ?? 0), 0);
  const paid = [["The agent", (step) => step.tinker_usd], ["Runpod", (step) => step.pool?.runpod_usd]]
    .filter(([, pick]) => steps.some(pick));

  return [
    ["Reward", "The mean of each step, with a 95% interval over its episodes.",
      [...measure("reward", "reward", 0), unchanged(steps, "train")]],
    ["Its terms", "Each before its weight. An episode with no valid job counts as 0 in each.",
      data.terms.flatMap((term, index) => measure(term, term, index + 1)), score],
    ["Held-out results", "The agent after that many steps, on families that no update has seen.",
      [...measure("reward", "reward", 0, rounds, "held_out"), ...measure("hidden score", "post", 2, rounds, "held_out"),
        unchanged(rounds, "held_out")], {}, "No round has run. Set held_out.every."],
    ["Hidden score by family", "The trained models' mean. Dotted: the best untrained model on the same tasks.",
      namesIn(steps, (step) => step.train.families).flatMap((name, index) => [
        line(name, steps, (step) => step.train.families[name]?.post[0], colour(index)),
        line(name, steps, (step) => step.train.families[name]?.untrained, colour(index), "dot",
          { showlegend: false, hoverinfo: "skip", opacity: 0.5 })]), score],
    ["Base model", "The share of episodes that chose each, and that chose the best untrained one.",
      [...namesIn(steps, (step) => step.train.models).map((name, index) =>
        bars(name, steps, (step) => step.train.models[name] ?? 0, name === "none" ? "#c9cfd8" : `${colour(index)}b0`)),
      line("the best", steps, (step) => step.train.means.best_base[0], "#1c2430")], share],
    ["Validity", "The share of episodes with a job that passed the probe.",
      measure("valid", "validity", 2), share],
    ["Failure causes", "Episodes that ended with no trained model.",
      [...causes.slice(0, MOST_CAUSES).map((name, index) =>
        bars(name, steps, (step) => step.train.failures[name] ?? 0, colour(index))),
      ...(rare.length ? [bars("others", steps, others, GREY)] : [])], {}, "None so far."],
    ["Pool use", "The share of compute.pods that was training or scoring. A stop in a step counts as idle.",
      [bars("busy", pooled, (step) => step.pool.busy, `${colour(0)}b0`),
        line("minutes (right)", pooled, (step) => step.pool.seconds / 60, colour(1), "solid", { yaxis: "y2" })],
      { ...share, yaxis2: { overlaying: "y", side: "right", rangemode: "tozero", showgrid: false, tickmode: "auto" } },
      "It was not recorded."],
    ["Cost", "Each step's pods, and the hosted agent's work that it used. The total above also counts discarded work.",
      paid.map(([name, pick], index) => bars(name, steps, pick, colour(index))),
      { yaxis: { tickprefix: "$" } }, own.spent_usd === 0 ? "Nothing was paid." : "No price is known."],
  ];
}

function drawCharts() {
  const laterRuns = data.runs.slice(1), edge = (run) => run.offset - 0.5;
  const shapes = laterRuns.map((run) => ({
    type: "line", x0: edge(run), x1: edge(run), y0: 0, y1: 1, yref: "paper", line: { color: GREY, width: 1 },
  }));
  const annotations = laterRuns.map((run) => ({
    x: edge(run), y: 0, yref: "paper", xanchor: "left", yanchor: "bottom", showarrow: false, text: inert(run.name),
  }));
  // Every place is made first, so that the page is laid out once.
  const placed = chartList().map(([title, note, traces, layout = {}, ifEmpty = "No step has closed."]) => {
    const empty = !traces.some((trace) => trace.x.length);
    const place = empty ? element("p", ifEmpty) : element("div", [], { className: "plot" });
    byId("charts").append(element("section", [element("h3", title), element("small", note), place]));
    return () => empty || plot(place, traces, { shapes, annotations, ...layout });
  });
  return Promise.all(placed.map((draw) => draw()));
}
