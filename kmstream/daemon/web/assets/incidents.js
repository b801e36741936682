// All the streams' incidents, as far back as the reader asks. Those with no stream come first.

import { link, streamLink } from "./address.js";
import { get } from "./api.js";
import { withdrawIncident } from "./edits.js";
import { anchor, button, FEW_NAMES, isShared, muted, named, rest, table } from "./parts.js";
import { shown } from "./places.js";
import { around } from "./plot.js";
import { byId, morph } from "./view.js";

const FEW = 50;
const HEADERS = ["onset", "end", "kind", ""];

const key = (it) => JSON.stringify([it.stream, it.id]);

function row(it, stream) {
  const withdraw = button("Withdraw", () => withdrawIncident({ ...it, which: "latest" }));
  const end = it.end === null ? "not over" : shown(it.end);
  return [key(it), stream, shown(it.start), end, it.kind ?? "", withdraw];
}

function placedRow(it) {
  const span = around({ start: it.start, until: it.end ?? it.start });
  if (!isShared(it.stream)) return row(it, anchor(streamLink(it, span), it.stream));
  const target = (name) =>
    /[*?]/.test(name)
      ? link({ view: "streams", search: name.replaceAll(/[*?]/g, " ").trim() })
      : streamLink({ stream: name }, span);
  const links = it.stream.slice(0, FEW_NAMES).flatMap((name) => [", ", anchor(target(name), name)]);
  return row(it, ["shared by ", ...links.slice(1), rest(it.stream)]);
}

function strayRow(it) {
  const guess = it.nearest.length ? ` Is it ${it.nearest.join(" or ")}?` : "";
  return row(it, `${named(it.stream)} has had no sample.${guess}`);
}

export async function load({ last = FEW }, isStale) {
  const strays = await get("page/strays");
  const { incidents } = await get("v1/incidents", { last });
  if (isStale()) return;
  const waiting = new Set(strays.map(key));
  const placed = incidents.filter((it) => !waiting.has(key(it)));
  const more = anchor(link({ view: "incidents", last: 4 * last }), "Show older ones");
  const parts = [
    strays.length &&
      table("Waiting for their stream", ["name", ...HEADERS], strays.map(strayRow), 4),
    placed.length &&
      table(
        "Those with no end, and then the latest",
        ["stream", ...HEADERS],
        placed.reverse().map(placedRow),
        4,
      ),
    !incidents.length && muted("None is marked, so every alarm counts as false."),
    incidents.length >= last && muted(more),
  ];
  morph(byId("all-incidents"), parts.filter(Boolean));
}
