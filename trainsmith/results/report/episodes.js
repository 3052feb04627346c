// The table of episodes, and the one that is open. The filters live in the URL, to outlast a reload.

const PAGE_ROWS = 100;
const rows = data.steps.flatMap((step, block) => step.episodes.map((episode, place) =>
  ({ ...episode, block, place, index: step.run, run: data.runs[step.run].name, step: step.step })));
const CHOICES = ["run", "step", "family", "outcome", "base_model"];
const ORDERS = {
  "newest first": (a, b) => b.block - a.block || a.id.localeCompare(b.id) || a.revision - b.revision,
  "best reward first": (a, b) => (b.reward ?? -Infinity) - (a.reward ?? -Infinity) || 0,
  "worst reward first": (a, b) => (a.reward ?? Infinity) - (b.reward ?? Infinity) || 0,
};
const title = (row) => (row.revision ? `${row.id}, rerun ${row.revision}` : row.id);

function drawFilters() {
  const form = byId("filters"), kept = new URLSearchParams(location.hash.slice(1));
  const option = (text, value = text) => element("option", text, { value });
  for (const name of CHOICES.slice(data.runs.length > 1 ? 0 : 1)) {
    const values = [...new Set(rows.map((row) => row[name]))].filter((value) => value != null);
    const any = option(`any ${name.replace("_", " ")}`, "");
    form.append(element("select", [any, ...values.map((value) => option(value))], { name, ariaLabel: name }));
  }
  form.append(element("select", Object.keys(ORDERS).map((text) => option(text)), { name: "order", ariaLabel: "order" }));
  form.append(element("input", [], { name: "words", type: "search", placeholder: "id, cause or note" }));
  for (const field of form.elements) field.value = kept.get(field.name) ?? field.value;
  form.onsubmit = () => false;
  form.oninput = () => {
    history.replaceState(null, "", `#${new URLSearchParams([...new FormData(form)].filter(([, value]) => value))}`);
    drawRows(PAGE_ROWS);
  };
  drawRows(PAGE_ROWS);
}

function drawRows(most) {
  const wanted = Object.fromEntries(new FormData(byId("filters")));
  const found = rows.filter((row) =>
    CHOICES.every((name) => !wanted[name] || String(row[name]) === wanted[name]) &&
    `${title(row)} ${row.cause ?? ""} ${row.notes}`.toLowerCase().includes(wanted.words.toLowerCase()));
  const columns = [
    data.runs.length > 1 && ["Run", (row) => row.run],
    ["Episode", (row) => button(title(row), () => openEpisode(row))],
    own.kind === "eval" && ["Entrant", (row) => row.entrant],
    ["Family", (row) => row.family], ["Outcome", (row) => row.outcome], ["Attempts", (row) => row.attempts],
    ["Base model", (row) => row.base_model], ["Hidden score", (row) => fixed(row.post)],
    ["Reward", (row) => fixed(row.reward)], ["Cause or notes", (row) => row.cause ?? row.notes.join(", ")],
  ].filter(Boolean);
  const shown = found.sort(ORDERS[wanted.order]).slice(0, most);
  byId("episodes").replaceChildren(...tableRows(
    columns.map(([name]) => name), shown.map((row) => columns.map(([, cell]) => cell(row)))));
  const more = found.length > most ? [button("Show more", () => drawRows(most + 5 * PAGE_ROWS))] : [];
  byId("paging").replaceChildren(`${shown.length} of ${found.length}. `, ...more);
}

function openById(index, id, revision) {
  return openEpisode(rows.find((row) => row.index === index && row.id === id && row.revision === revision));
}

const parsed = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

async function unpack(block) {
  await parsed;
  const bytes = Uint8Array.from(atob(byId("details").children[block].textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function temporalLink(id, execution, hasReruns) {
  const workflow = `${data.ui}/workflows/${encodeURIComponent(id)}`;
  if (execution) return `${workflow}/${encodeURIComponent(execution)}/history`;
  // An id alone opens the latest execution, which would be a rerun's.
  return hasReruns ? `${data.ui}/workflows?query=${encodeURIComponent(`WorkflowId="${id}"`)}` : workflow;
}

async function openEpisode(row) {
  const details = (await unpack(row.block))[row.place], dialog = byId("episode");
  const others = rows.filter((each) => each.index === row.index && each.id === row.id && each !== row);
  const href = temporalLink(`${row.run}/${row.id}`, details.execution, others.length > 0);
  const texts = (pairs) => pairs.flatMap(([name, text]) => [element("h3", name), element("pre", text)]);
  const part = (name, children) => (children.length ? [element("h2", name), ...children] : []);
  const curves = [["Loss", "loss", details.losses], ["The job's own reward", "reward", details.curve]]
    .filter(([, , values]) => values.length)
    .map(([heading, name, values]) => ({ heading, name, values, place: element("div", [], { className: "plot" }) }));
  dialog.querySelectorAll(".plot").forEach((old) => Plotly.purge(old));
  dialog.replaceChildren(
    element("header", [
      element("h2", `${title(row)}: ${row.family}`),
      ...others.map((other) => button(other.revision ? `Rerun ${other.revision}` : "The original", () => openEpisode(other))),
      element("a", "Open in Temporal", { href, target: "_blank", rel: "noreferrer" }),
      button("Close", () => dialog.close())]),
    element("pre", details.result.join("\n")),
    ...part("Rounds", texts(details.rounds)),
    ...curves.flatMap((curve) => part(curve.heading, [curve.place])),
    ...(curves.length ? [element("pre", details.training.join("\n"))] : []),
    ...part("The probe", texts(details.probe.map(([valid, lines], attempt) =>
      [`submission ${attempt + 1}`, [valid ? "The job passed." : "The job failed the check:", ...lines].join("\n")]))),
    ...part("Final files", texts(details.files)),
    ...part("Transcript", texts(details.messages)));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  const layout = { showlegend: false, xaxis: { title: { text: "the job's step" } } };
  for (const { name, values, place } of curves) {
    const points = values.map((value, index) => ({ x: index + 1, value }));
    await plot(place, [line(name, points, (point) => point.value, colour(0))], layout);
  }
}
