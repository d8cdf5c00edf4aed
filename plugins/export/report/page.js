"use strict";
// File names reach the page only through textContent and Option. Plotly reads its labels as markup, so it gets none.
const byId = (id) => document.getElementById(id);
const { facts, drawings } = JSON.parse(byId("data").textContent);
const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const axes = (points) => Object.fromEntries(["x", "y", "z"].map((axis, i) => [axis, points.map((p) => p && p[i])]));
const colourOf = (view) => (view.flag ? "#e5484d" : "#3e9bff");
const mostNames = 50;
const config = { displaylogo: false, showSendToCloud: false, responsive: true };
const flat = { height: 260, margin: { l: 50, r: 10, t: 10, b: 40 }, showlegend: false };
const modelViews = () => facts.views.filter((view) => view.model === byId("model").selectedIndex);

function fillTable(id, rows) {
  byId(id).parentElement.hidden = !rows.length;
  for (const row of rows) {
    const line = byId(id).insertRow();
    for (const text of row) line.insertCell().textContent = text;
  }
}

function showView(index) {
  const view = modelViews()[index], photos = drawings[view.model].photos;
  byId("view").selectedIndex = index;
  const shown = Object.keys(photos).reduce((a, b) => (Math.abs(b - index) < Math.abs(a - index) ? b : a));
  byId("photo").src = `data:image/jpeg;base64,${photos[shown]}`;
  byId("caption").textContent =
    `${view.name}: ${view.observations} points, ${view.error} px off${view.flag ? `; ${view.flag}` : ""}` +
    (Number(shown) === index ? "" : `. The photo is ${modelViews()[shown].name}, the nearest that this page holds.`);
}

function drawScene(drawing, views) {
  const xyz = new Float32Array(bytes(drawing.points).buffer), rgb = bytes(drawing.colours), count = rgb.length / 3;
  const [x, y, z] = [0, 1, 2].map((axis) => xyz.subarray(axis * count, (axis + 1) * count));
  const color = Array.from(x, (_, i) => `rgb(${rgb.subarray(3 * i, 3 * i + 3)})`);
  const outlines = drawing.corners.flatMap(([a, b, c, d], i) => {
    const centre = drawing.centres[i];
    return [a, b, c, d, a, centre, b, null, c, centre, d, null];
  });
  const hidden = { visible: false }, trace = { type: "scatter3d", mode: "markers", hoverinfo: "skip" };
  return Plotly.newPlot("scene", [
    { ...trace, x, y, z, marker: { size: 1.5, color } },
    { ...trace, ...axes(outlines), mode: "lines", line: { color: "#9cc8ff", width: 1.5 } },
    { ...trace, ...axes(drawing.centres), hoverinfo: "none", marker: { size: 4, color: views.map(colourOf) } },
  ], {
    margin: { l: 0, r: 0, t: 0, b: 0 }, showlegend: false, paper_bgcolor: "#151a22",
    scene: { aspectmode: "data", xaxis: hidden, yaxis: hidden, zaxis: hidden, camera: { eye: { x: -0.5, y: -1.5, z: 1.1 } } },
  }, config);
}

function drawPath(drawing, views) {
  const place = new Map(views.map((view, i) => [view.name, drawing.centres[i]]));
  const loops = facts.loops.filter((pair) => pair.every((name) => place.has(name)));
  const { x, y } = axes(drawing.centres), ends = axes(loops.flatMap(([a, b]) => [place.get(a), place.get(b), null]));
  return Plotly.newPlot("path", [
    { x, y, mode: "lines+markers", marker: { size: 4 }, line: { color: "#3e9bff", width: 1 } },
    { x: ends.x, y: ends.y, mode: "lines+markers", marker: { size: 5 }, line: { color: "#e5484d" }, hoverinfo: "skip" },
  ], { ...flat, height: 420, yaxis: { scaleanchor: "x" } }, config);
}

async function showModel() {
  const drawing = drawings[byId("model").selectedIndex], views = modelViews();
  byId("view").replaceChildren(...views.map((view) => new Option(view.name)));
  showView(0);
  const bars = { type: "bar", y: views.map((view) => view.error), marker: { color: views.map(colourOf) } };
  const plots = [Plotly.newPlot("errors", [bars], flat, config), drawPath(drawing, views), drawScene(drawing, views)];
  for (const plot of await Promise.all(plots)) plot.on("plotly_click", (event) => showView(event.points[0].pointNumber));
}

const steps = facts.run.steps, backbones = facts.groups.map((group) => group.backbone);
byId("figures").textContent = `${facts.run.pipeline}: ${facts.registered} of ${facts.images} images, ` +
  `${facts.points.toLocaleString("en")} points, mean error ${facts.error ?? "unknown"} px`;
Object.assign(byId("verdict"), { textContent: facts.summary, className: facts.verdict });
fillTable("advice", facts.advice.map((text) => [text]));
fillTable("left-out", facts.left_out.map((view) => [view.name, view.reason]));
const filesByReason = new Map(facts.files.map((file) => [file.reason, []]));
for (const file of facts.files) filesByReason.get(file.reason).push(file.name);
fillTable("files", [...filesByReason].map(([reason, names]) =>
  [names.slice(0, mostNames).join(", ") + (names.length > mostNames ? ` and ${names.length - mostNames} more` : ""), reason]));
fillTable("flagged", facts.views.filter((view) => view.flag).map((view) => [view.name, view.flag]));
fillTable("notes", facts.notes.map((text) => [text]));
fillTable("groups", [...new Set(backbones)].map((name) =>
  [name, `made groups ${backbones.flatMap((each, i) => (each === name ? [i] : [])).join(", ")}`]));
Plotly.newPlot("seconds", [{ type: "bar", y: steps.map((step) => step.seconds), marker: { color: "#3e9bff" } }], {
  ...flat, xaxis: { tickvals: steps.map((_, i) => i), ticktext: steps.map((step) => `${step.kind}<br>${step.name}`) },
}, config);
byId("model").replaceChildren(...facts.models.map((model, i) => new Option(`Model ${i}: ${model.views} views`)));
byId("model").onchange = showModel;
byId("view").onchange = () => showView(byId("view").selectedIndex);
showModel();
