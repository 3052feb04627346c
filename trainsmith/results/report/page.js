// The head of the page, and what its other parts share. Data enters the page only as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const own = data.runs.at(-1);

const byId = (id) => document.getElementById(id);
const fixed = (value, digits = 3) => (value == null ? "-" : value.toFixed(digits));
const percent = (value) => (value == null ? "-" : `${Math.round(100 * value)}%`);
const dollars = (value) => (value == null ? "unknown" : `$${value.toFixed(2)}`);

// Spells out control characters, so that text cannot reorder or hide what stands around it.
function visible(text) {
  const spelt = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return String(text).replace(/(?![\n\t])[\p{Cc}\p{Cf}\p{Cs}]/gu, spelt);
}

function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of [children].flat()) made.append(child instanceof Node ? child : visible(child));
  return made;
}

function tableRows(header, rows) {
  const row = (tag, cells) => element("tr", cells.map((cell) => element(tag, [cell ?? "-"])));
  return [row("th", header), ...rows.map((cells) => row("td", cells))];
}

const button = (text, onclick) => element("button", text, { className: "link", type: "button", onclick });

function drawHead() {
  const open = data.steps.at(-1);
  const ended = open.episodes.filter((episode) => !episode.revision).length;
  const going = ended < open.size ? `; step ${open.step} has ${ended} of ${open.size} episodes` : "";
  const state = own.state === "running" && !data.live ? "not finished" : own.state;
  byId("state").append(visible(
    `${state}, ${own.steps_done} of ${own.steps} steps done${going}. Agent ${own.agent}, ` +
    `preset ${own.preset}. As of ${new Date(1000 * data.built).toLocaleString()}.`));
  for (const run of data.runs) if (run.warning) byId("state").append(" ", element("strong", run.warning));

  const first = data.runs.find((run) => run.first != null), last = data.runs.findLast((run) => run.last != null);
  const latest = data.steps.findLast((step) => step.train)?.train.means;
  const rounds = data.steps.filter((step) => step.held_out).map((step) => step.held_out.means.reward[0]);
  const steps = (run) => (run.window === 1 ? "step" : `${run.window} steps`);
  const tiles = [
    ["Reward", `${fixed(first?.first, 2)} → ${fixed(last?.last, 2)}`,
      last ? `the first ${steps(first)}, and the last ${steps(last)}` : "no step has closed"],
    ["A job that changes nothing", fixed(last?.unchanged, 2), "the reward to beat"],
    ...(own.sft == null ? [] : [["The sft job", fixed(own.sft, 2), "the reward to beat on data tasks"]]),
    ["Held-out reward", rounds.length ? `${fixed(rounds[0], 2)} → ${fixed(rounds.at(-1), 2)}` : "-",
      rounds.length ? "the first round, and the last" : "no round has run"],
    ["Valid jobs", percent(latest?.validity[0]), "in the last step"],
    ["Spent", dollars(own.spent_usd), own.cap_usd ? `of a cap of ${dollars(own.cap_usd)}` : "by this run"],
  ];
  for (const [name, value, note] of tiles) {
    byId("tiles").append(element("section", [name, element("b", value), element("small", note)]));
  }
}

function drawRuns() {
  data.runs.forEach((run, index) => {
    const parts = [element("h3", run.name)];
    if (run.state) {
      const taken = run === own ? "" : ` The next run took over after ${run.steps_shown} of them.`;
      parts.push(element("small", `${run.state}, ${run.steps_done} of ${run.steps} steps done.${taken} ` +
        `Reward ${fixed(run.first)} → ${fixed(run.last)}. Spent ${dollars(run.spent_usd)}.`));
      const troubles = run.troubles.length ? run.troubles : ["Nothing."];
      parts.push(element("ul", troubles.map((words) => element("li", words))));
      const rows = run.causes.map((cause) =>
        [cause.name, cause.count, button(cause.id, () => openById(index, cause.id, 0)), cause.words]);
      if (rows.length) parts.push(element("table", tableRows(["Cause", "Episodes", "Latest", "Message"], rows)));
    } else {
      parts.push(element("small", "It is no longer in the store."));
    }
    byId("runs").append(element("section", parts, { className: "wide" }));
  });
}
