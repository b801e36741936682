// One stream: its signal, and its incidents and verdicts, which are added and corrected here.

import { amend, here, link, streamLink } from "./address.js";
import { daemon } from "./daemon.js";
import { addIncident, correctIncident, unmarkFalse, withdrawIncident } from "./edits.js";
import { fillForm, focusForm, form, setSpan } from "./form.js";
import { anchor, button, isShared, muted, named, table } from "./parts.js";
import { counted, shown, snapped } from "./places.js";
import { around, fetchStream, onShow, plot, showPlot } from "./plot.js";
import { byId, element, morph } from "./view.js";

const FEW = 20;
let subject; // the stream whose form is open
let correcting;
let everything = false;

function startOver() {
  correcting = undefined;
  fillForm("Add an incident: drag on the plot from its onset to its end");
}

function correct(incident) {
  correcting = incident;
  const scope = isShared(incident.stream) ? `, on all of ${named(incident.stream)}` : "";
  fillForm(`Correct the incident at ${shown(incident.start)}${scope}`, incident);
  amend(around({ start: incident.start, until: incident.end ?? incident.start }));
  byId("stream-title").scrollIntoView();
  focusForm();
}

async function save(given) {
  const { stream, which } = onShow();
  const saving = correcting
    ? correctIncident(correcting, given)
    : addIncident({ stream, which, ...given });
  if (await saving) startOver();
}

function incidentRow(it) {
  const span = around({ start: it.start, until: it.end ?? it.start });
  const outcome = element(
    "span",
    { className: it.outcome === "missed" ? "missed" : "" },
    it.outcome,
  );
  const withdraw = async () =>
    (await withdrawIncident(it)) && correcting?.id === it.id && startOver();
  const actions = [button("Correct", () => correct(it)), button("Withdraw", withdraw)];
  const start = anchor(link({ ...here(), ...span }), shown(it.start));
  const sharers = isShared(it.stream) ? [muted(`shared by ${named(it.stream)}`)] : [];
  return [
    [it.stream, it.id],
    [start, ...sharers],
    it.end === null ? "not over" : shown(it.end),
    it.kind ?? "",
    outcome,
    actions,
  ];
}

function verdictRow(it) {
  const start = anchor(
    link({ ...here(), ...around({ start: it.start, until: it.stop }) }),
    shown(it.start),
  );
  return [
    [it.start, it.stop],
    start,
    shown(it.stop),
    button("Put back in the queue", () => unmarkFalse(it)),
  ];
}

function showLists(data) {
  const { stream, which } = data;
  const latest = (all) => all.slice(everything ? 0 : -FEW).reverse();
  const incidents = latest(data.incidents).map((it) => incidentRow({ ...it, which }));
  const verdicts = latest(data.verdicts).map(([start, stop]) =>
    verdictRow({ stream, which, start, stop }),
  );
  const showAll = () => {
    everything = true;
    showLists(data);
  };
  const parts = [
    incidents.length
      ? table(
          counted(data.incidents.length, "incident"),
          ["onset", "end", "kind", data.detector, ""],
          incidents,
          4,
        )
      : muted("It has no incidents, so all its alarms count as false."),
    verdicts.length && table("Judged false", ["first alarm", "last alarm", ""], verdicts, 2),
    incidents.length + verdicts.length < data.incidents.length + data.verdicts.length &&
      button("Show all", showAll),
  ];
  morph(byId("stream-lists"), parts.filter(Boolean));
}

function showFacts(data) {
  const { stream, which } = data;
  const other = which === "earlier" ? "latest" : "earlier";
  const facts = [
    data.group && anchor(link({ view: "streams", group: data.group }), data.group),
    `${data.ended ? "ended after" : "last heard at"} ${shown(data.last)}`,
    `${counted(data.false_alarms, "false alarm")} and ${counted(data.misses, "miss", "misses")}`,
    data.to_review &&
      anchor(
        link({ view: "review", stream, which }),
        `${counted(data.to_review, "excursion")} to review`,
      ),
    data.has_namesake &&
      anchor(streamLink({ stream, which: other }), `the ${other} stream of this name`),
  ];
  morph(
    byId("stream-facts"),
    facts
      .filter(Boolean)
      .flatMap((it) => [" · ", it])
      .slice(1),
  );
}

function showUnknown(name, error) {
  byId("bench").hidden = true;
  const search = anchor(link({ view: "streams", search: name }), "Search for it.");
  morph(byId("stream-facts"), [`The daemon says: ${error.message}. `, search]);
  morph(byId("stream-lists"), []);
}

export function enter({ name, which }, arriving) {
  if (arriving || subject !== streamLink({ stream: name, which })) {
    subject = streamLink({ stream: name, which });
    everything = false;
    byId("bench").hidden = true;
    for (const id of ["stream-facts", "stream-lists"]) morph(byId(id), []);
    startOver();
  }
  byId("incident").hidden = false;
  byId("stream-title").textContent = name;
  plot.onMove = amend;
  plot.onDrag = (span) => {
    setSpan(span);
    focusForm();
  };
  const middle = () => snapped((onShow().from + onShow().to) / 2);
  Object.assign(form, {
    onSave: save,
    onCancel: startOver,
    origin: () => ({ start: middle(), end: middle() }),
  });
}

export async function load({ name, which, from, to, column, detector = daemon.focus }, isStale) {
  try {
    const data = await fetchStream({ stream: name, which, from, to, column, detector });
    if (isStale()) return;
    showFacts(data);
    showPlot(data, "stream-bench");
    showLists(data);
  } catch (error) {
    if (error.status !== 404) throw error;
    if (!isStale()) showUnknown(name, error);
  }
}
