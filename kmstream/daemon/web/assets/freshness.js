// Keeps the page current, and says so when it is not.

import { get } from "./api.js";
import { anchor } from "./parts.js";
import { moment } from "./places.js";
import { byId, element, morph } from "./view.js";

const POLL_MS = 2000;
const REST = 4; // times as long as a refresh took, so that a viewer costs a large daemon little
const SILENT_S = 5;
const NEWS_S = 30; // after which only the overview tells of a loss
const DAY_S = 86_400;

const now = () => Date.now() / 1e3;
const notices = { status: [], labels: [] };
let load;
let turn = 0;
let timer;
let updated;
let failure;
let status = { asked: undefined, stuck: 0 };
let loadingSince;
let pressing = false;

// `load` is told how to find out whether a later refresh has made its answer needless.
export async function refresh() {
  const own = ++turn;
  const started = now();
  clearTimeout(timer);
  loadingSince ??= started;
  let spared = false;
  const isStale = () => {
    spared ||= pressing; // a change would end a drag, or move a button from under a click
    return spared || own !== turn;
  };
  try {
    await load(isStale);
    if (own === turn && !spared) [updated, failure] = [started, undefined];
  } catch (error) {
    if (own === turn) failure = error;
  }
  if (own !== turn) return;
  loadingSince = undefined;
  tell();
  const pause = Math.max(
    spared ? POLL_MS / 8 : POLL_MS,
    failure ? 0 : REST * (now() - started) * 1e3,
  );
  timer = setTimeout(() => document.hidden || refresh(), Math.min(pause, 15 * POLL_MS));
}

// The status needs no lock in the daemon, so it tells a slow answer from none.
async function beat() {
  if (document.hidden || status.asked) return;
  status.asked = now();
  try {
    status = await get("page/status");
    notify("status", status.notices);
  } catch (error) {
    status = { stuck: 0, error };
  }
}

function trouble() {
  const error = status.error ?? failure;
  const waited = Math.round(now() - (status.asked ?? now()));
  const loading = Math.round(now() - (loadingSince ?? now()));
  if (waited >= SILENT_S - 1) return `The daemon has not answered for ${waited} s.`;
  if (status.stuck >= SILENT_S) {
    return `The daemon is stuck: events have waited for ${Math.round(status.stuck)} s.`;
  }
  if (error)
    return `${error.status ? "The daemon says" : "The daemon does not answer"}: ${error.message}.`;
  return loading >= 2 * SILENT_S
    ? `The daemon has been working on this page for ${loading} s.`
    : "";
}

function say(id, words) {
  if (byId(id).textContent !== words) byId(id).textContent = words;
}

function tell() {
  const words = trouble();
  byId("offline").hidden = !words;
  say("offline", words && updated ? `${words} This page is as of ${moment(updated)}.` : words);
  say("updated", updated ? `Updated ${moment(updated).slice(11)}` : "Loading…");
}

export function notify(source, found) {
  notices[source] = found;
  const line = ({ text, at, view, since }) =>
    element(
      "li",
      { className: at < now() - DAY_S ? "past old" : at < now() - NEWS_S ? "past" : "" },
      text,
      at ? ` The last was at ${moment(at)}.` : "",
      since === undefined ? "" : ` Its last reading was at ${moment(since)}.`,
      ...(view ? [" ", anchor(`#${view}`, `See the ${view.split("?")[0]}.`)] : []),
    );
  morph(byId("notices"), Object.values(notices).flat().map(line));
}

export function follow(loader) {
  load = loader;
  setInterval(() => {
    beat();
    tell();
  }, 1000);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
    addEventListener(
      type,
      ({ buttons }) => {
        pressing = buttons > 0;
      },
      true,
    );
  }
  beat();
  refresh();
}
