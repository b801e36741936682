// Draws what report.view() returns. Users' names reach the page only as text nodes.
"use strict";

const PLOT_OPTIONS = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  doubleClick: "reset",
  modeBarButtons: [["toImage", "resetScale2d"]],
};

const byId = (id) => document.getElementById(id);
let view; // the data on show
let selected; // a detector's name
const chosen = {}; // what the reader has picked; until then, the page follows the data

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function draw(id, plot, extraTraces = []) {
  const box = byId(id);
  const { data, layout } = structuredClone(plot); // Plotly writes into what it is given
  box.style.height = `${layout.height}px`;
  delete layout.height; // with a height, Plotly no longer follows the box's width
  Plotly.react(box, [...extraTraces, ...data], layout, PLOT_OPTIONS);
  box.removeAllListeners("plotly_click");
  box.on("plotly_click", ({ points: [point] }) => select(view.names[point.customdata]));
}

function table({ names, blocks, prose }) {
  const columns = blocks.flatMap(Object.entries);
  const headers = ["detector", ...columns.map(([header]) => header)];
  const rows = names.map((name, number) => {
    const cells = columns.map(([header, cells]) =>
      element("td", { className: header === "95%" ? "interval" : "" }, cells[number]));
    const row = element("tr", { onclick: () => select(name) }, element("td", {}, element("span", {}, name)), ...cells);
    row.dataset.number = number;
    row.classList.toggle("recommended", name === view.recommended);
    return row;
  });
  const head = element("tr", {}, ...headers.map((header) => element("th", {}, header)));
  const whole = element("table", { className: prose ? "prose" : "" }, head, ...rows);
  return element("div", { className: "scroll" }, whole);
}

function offer(chooser, names) {
  const same = (option, number) => option.textContent === names[number];
  if (chooser.length !== names.length || ![...chooser.options].every(same)) {
    chooser.replaceChildren(...names.map((name) => element("option", {}, name)));
  }
}

// Keeps each table as the reader has opened and scrolled it.
function drawTables() {
  const all = (query) => [...document.querySelectorAll(query)];
  const open = new Map(all("details").map((it) => [it.firstChild.textContent, it.open]));
  const scrolled = all(".scroll").map((it) => it.scrollLeft);
  const [main, ...rest] = view.tables;
  byId("scores").replaceChildren(table(main));
  byId("tables").replaceChildren(...rest.map((it) =>
    element("details", { open: open.get(it.title) ?? !it.folded }, element("summary", {}, it.title), table(it))));
  all(".scroll").forEach((it, number) => { it.scrollLeft = scrolled[number] ?? 0; });
}

function drawTradeoff() {
  byId("tradeoff-section").hidden = !view.tradeoff;
  if (!view.tradeoff) return;
  const plot = view.tradeoff[byId("arl-kind").selectedIndex];
  const rings = plot.data.flatMap(({ customdata = [], x, y }) => {
    const at = customdata.indexOf(view.names.indexOf(selected));
    const marker = { symbol: "circle-open", size: 22, color: "#1f2933" };
    const ring = { mode: "markers", marker, hoverinfo: "skip", showlegend: false, cliponaxis: false };
    return at < 0 ? [] : [{ x: [x[at]], y: [y[at]], ...ring }];
  });
  draw("tradeoff", plot, rings);
}

function drawCurves() {
  const own = view.curves.find(({ name }) => name === selected);
  for (const runs of own ? ["clean", "delays"] : []) {
    const others = view.curves.slice(0, 40).filter((it) => it !== own && it[runs].data.length);
    const line = { shape: "hv", color: "#d5dbe1", width: 1 };
    const behind = others.map((it) => ({ ...it[runs].data[0], line, hoverinfo: "skip" }));
    draw(runs, own[runs], own[runs].data.length ? behind : []);
  }
}

function drawSignal() {
  if (view.signals?.length) draw("signal", view.signals[byId("stream").selectedIndex].plot);
}

function drawSelection() {
  const number = view.names.indexOf(selected);
  byId("detector").selectedIndex = number;
  for (const row of document.querySelectorAll("tr[data-number]")) {
    row.classList.toggle("selected", Number(row.dataset.number) === number);
  }
  drawTradeoff();
  drawCurves();
}

function select(name) {
  if (name === undefined) return;
  selected = chosen.detector = name;
  drawSelection();
  document.dispatchEvent(new Event("selection"));
}

function show(data) {
  if (!chosen.arl) byId("arl-kind").selectedIndex = Number(data.extrapolated);
  view = data;
  selected = view.names.includes(chosen.detector) ? chosen.detector : view.recommended ?? view.names[0];
  byId("facts").textContent = view.facts;
  byId("verdicts").replaceChildren(...view.verdicts.map(([headline, reason]) =>
    element("div", { className: "verdict" }, element("strong", {}, headline), element("p", {}, reason))));
  byId("notes").replaceChildren(...view.notes.map((note) => element("p", {}, note)));

  drawTables();

  // With no delays to trade against, the ARLs alone are the main figure.
  if (view.tradeoff) document.querySelector("main").append(byId("baselines-section"));
  else byId("tradeoff-section").after(byId("baselines-section"));

  offer(byId("detector"), view.names);
  offer(byId("stream"), (view.signals ?? []).map(({ stream }) => stream));
  byId("signal-section").hidden = !view.signals?.length;
  drawSelection();
  drawSignal();
  draw("baselines", view.baselines);
}

byId("arl-kind").onchange = () => {
  chosen.arl = true;
  drawTradeoff();
};
byId("stream").onchange = drawSignal;
byId("detector").onchange = ({ target }) => select(view.names[target.selectedIndex]);
