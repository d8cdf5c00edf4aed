"use strict";
// Draws report.html from the JSON in its #data element: `facts` from facts.py, and `drawings` from drawing.py.
// File names reach the page only through textContent and Option. Plotly reads its labels as markup, so it gets none.

const BLUE = "#3e9bff";
const LIGHT_BLUE = "#9cc8ff";
const RED = "#e5484d";
const MAX_LISTED_NAMES = 50;
const PLOT_CONFIG = { displaylogo: false, showSendToCloud: false, responsive: true };
const CHART_LAYOUT = { height: 260, margin: { l: 50, r: 10, t: 10, b: 40 }, showlegend: false };
const LINE_BREAK = null; // in a list of points, Plotly ends the line here

const byId = (id) => document.getElementById(id);
const { facts, drawings } = JSON.parse(byId("data").textContent);

const decodeBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const colourOf = (view) => (view.flag ? RED : BLUE);
const viewsOfSelectedModel = () => facts.views.filter((view) => view.model === byId("model").selectedIndex);

// Splits a list of [x, y, z] points and line breaks into the three columns that Plotly takes.
function toColumns(points) {
  const column = (axis) => points.map((point) => (point === LINE_BREAK ? LINE_BREAK : point[axis]));
  return { x: column(0), y: column(1), z: column(2) };
}

// Returns [key, values] pairs, in the order in which the keys first appear.
function groupBy(items, keyOf, valueOf) {
  const groups = new Map(items.map((item) => [keyOf(item), []]));
  items.forEach((item, index) => groups.get(keyOf(item)).push(valueOf(item, index)));
  return [...groups];
}

function listNames(names) {
  const listed = names.slice(0, MAX_LISTED_NAMES).join(", ");
  return names.length > MAX_LISTED_NAMES ? `${listed} and ${names.length - MAX_LISTED_NAMES} more` : listed;
}

// Fills a table with rows of text, or hides its section if there are none.
function fillTable(id, rows) {
  const table = byId(id);
  table.parentElement.hidden = !rows.length;
  for (const row of rows) {
    const line = table.insertRow();
    for (const text of row) line.insertCell().textContent = text;
  }
}

function showSummary() {
  const images = `${facts.registered} of ${facts.images} images`;
  const points = `${facts.points.toLocaleString("en")} points`;
  const error = `mean error ${facts.error ?? "unknown"} px`;
  byId("figures").textContent = `${facts.run.pipeline}: ${images}, ${points}, ${error}`;
  byId("verdict").textContent = facts.summary;
  byId("verdict").className = facts.verdict;
}

function showTables() {
  const filesByReason = groupBy(facts.files, (file) => file.reason, (file) => file.name);
  const groupsByBackbone = groupBy(facts.groups, (group) => group.backbone, (_, index) => index);
  const flagged = facts.views.filter((view) => view.flag);
  fillTable("advice", facts.advice.map((text) => [text]));
  fillTable("unregistered", facts.left_out.map((image) => [image.name, image.reason]));
  fillTable("files", filesByReason.map(([reason, names]) => [listNames(names), reason]));
  fillTable("flagged", flagged.map((view) => [view.name, view.flag]));
  fillTable("notes", facts.notes.map((text) => [text]));
  fillTable("groups", groupsByBackbone.map(([backbone, indices]) => [backbone, `made groups ${indices.join(", ")}`]));
}

// Shows a view's caption, and its thumbnail or else the nearest one that the page has.
function showView(index) {
  const views = viewsOfSelectedModel();
  const view = views[index];
  const photos = drawings[view.model].photos;
  const nearer = (a, b) => (Math.abs(b - index) < Math.abs(a - index) ? b : a);
  const pictured = Object.keys(photos).map(Number).reduce(nearer);

  let caption = `${view.name}: ${view.observations} points, reprojection error ${view.error} px`;
  if (view.flag) caption += `; ${view.flag}`;
  if (pictured !== index) caption += `. The photo is ${views[pictured].name}, the nearest that this page holds.`;
  byId("view").selectedIndex = index;
  byId("photo").src = `data:image/jpeg;base64,${photos[pictured]}`;
  byId("caption").textContent = caption;
}

function decodePoints(drawing) {
  const xyz = new Float32Array(decodeBase64(drawing.points).buffer);
  const rgb = decodeBase64(drawing.colours);
  const count = rgb.length / 3;
  const [x, y, z] = [0, 1, 2].map((axis) => xyz.subarray(axis * count, (axis + 1) * count));
  const colours = Array.from(x, (_, point) => `rgb(${rgb.subarray(3 * point, 3 * point + 3)})`);
  return { x, y, z, colours };
}

function drawScene(drawing, views) {
  const { x, y, z, colours } = decodePoints(drawing);
  const frusta = drawing.corners.flatMap(([a, b, c, d], view) => {
    const centre = drawing.centres[view];
    return [a, b, c, d, a, centre, b, LINE_BREAK, c, centre, d, LINE_BREAK];
  });
  const trace = { type: "scatter3d", mode: "markers", hoverinfo: "skip" };
  const traces = [
    { ...trace, x, y, z, marker: { size: 1.5, color: colours } },
    { ...trace, ...toColumns(frusta), mode: "lines", line: { color: LIGHT_BLUE, width: 1.5 } },
    // With "none" a marker has no label, but unlike with "skip" it can be clicked.
    { ...trace, ...toColumns(drawing.centres), hoverinfo: "none", marker: { size: 4, color: views.map(colourOf) } },
  ];
  const hidden = { visible: false };
  const camera = { eye: { x: -0.5, y: -1.5, z: 1.1 } };
  const layout = {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    showlegend: false,
    paper_bgcolor: "#151a22",
    scene: { aspectmode: "data", xaxis: hidden, yaxis: hidden, zaxis: hidden, camera },
  };
  return Plotly.newPlot("scene", traces, layout, PLOT_CONFIG);
}

function drawTrajectory(drawing, views) {
  const centreOf = new Map(views.map((view, index) => [view.name, drawing.centres[index]]));
  const loops = facts.loops.filter((pair) => pair.every((name) => centreOf.has(name)));
  const path = toColumns(drawing.centres);
  const ends = toColumns(loops.flatMap(([first, second]) => [centreOf.get(first), centreOf.get(second), LINE_BREAK]));
  const traces = [
    { x: path.x, y: path.y, mode: "lines+markers", marker: { size: 4 }, line: { color: BLUE, width: 1 } },
    { x: ends.x, y: ends.y, mode: "lines+markers", marker: { size: 5 }, line: { color: RED }, hoverinfo: "skip" },
  ];
  return Plotly.newPlot("path", traces, { ...CHART_LAYOUT, height: 420, yaxis: { scaleanchor: "x" } }, PLOT_CONFIG);
}

function drawErrors(views) {
  const bars = { type: "bar", y: views.map((view) => view.error), marker: { color: views.map(colourOf) } };
  return Plotly.newPlot("errors", [bars], CHART_LAYOUT, PLOT_CONFIG);
}

function drawTimings(steps) {
  const bars = { type: "bar", y: steps.map((step) => step.seconds), marker: { color: BLUE } };
  const xaxis = { tickvals: [...steps.keys()], ticktext: steps.map((step) => `${step.kind}<br>${step.name}`) };
  return Plotly.newPlot("seconds", [bars], { ...CHART_LAYOUT, xaxis }, PLOT_CONFIG);
}

async function showSelectedModel() {
  const drawing = drawings[byId("model").selectedIndex];
  const views = viewsOfSelectedModel();
  byId("view").replaceChildren(...views.map((view) => new Option(view.name)));
  showView(0);
  const plots = await Promise.all([drawErrors(views), drawTrajectory(drawing, views), drawScene(drawing, views)]);
  for (const plot of plots) plot.on("plotly_click", (event) => showView(event.points[0].pointNumber));
}

showSummary();
showTables();
drawTimings(facts.run.steps);
byId("model").replaceChildren(...facts.models.map((model, i) => new Option(`Model ${i}: ${model.views} views`)));
byId("model").onchange = showSelectedModel;
byId("view").onchange = () => showView(byId("view").selectedIndex);
showSelectedModel();
