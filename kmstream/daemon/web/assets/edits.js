// Everything that the page writes, and how to take it back. No other module sends anything but GET.

import { post, remove } from "./api.js";
import { refresh } from "./freshness.js";
import { onKey } from "./keys.js";
import { isShared, named, once } from "./parts.js";
import { shown } from "./places.js";
import { byId } from "./view.js";

const done = []; // each edit's words and its inverse, the latest last
let busy = false;

function say(words, failed = false) {
  byId("outcome").hidden = false;
  byId("outcome").classList.toggle("failed", failed);
  byId("outcome-text").textContent = words;
  byId("undo").hidden = !done.length;
}

// One at a time: a second press while the first is on its way does nothing. True if it worked.
async function attempt(action) {
  if (busy) return false;
  busy = true;
  try {
    say(await action());
    return true;
  } catch (error) {
    const start = error.status ? "Not saved" : "No answer, so it may not have been saved";
    say(`${start}: ${error.message}.`, true);
    return false;
  } finally {
    busy = false;
    refresh();
  }
}

// `then.saved` and `then.undone` let a view follow.
function edit(words, forward, backward, then = {}) {
  return attempt(async () => {
    await then.check?.();
    await forward();
    done.push({ words, backward, undone: then.undone });
    then.saved?.();
    return `${words}.`;
  });
}

function undo() {
  if (!done.length) return;
  attempt(async () => {
    const { words, backward, undone } = done.at(-1);
    await backward().catch((error) => {
      if (error.status < 500) done.pop(); // it never will work, and must not block those before it
      throw error;
    });
    done.pop();
    undone?.();
    return `Undone: ${words}.`;
  });
}

// A shared incident is on every stream of its names, and is known by its id alone.
const put = ({ stream, which, id, start, end, kind }) =>
  post("v1/incidents", { stream, which: isShared(stream) ? null : which, id, start, end, kind });
const drop = ({ stream, which, id }) =>
  remove("v1/incidents", isShared(stream) ? { id } : { stream, which, id });
const send = (verb, { stream, which, start, stop }) =>
  post("v1/events", { stream, which, [verb]: [start, stop] });
const judge = (it) => send("reviewed", it);
const reopen = (it) => send("unreviewed", it);
const where = (it) => `${named(it.stream)} at ${shown(it.start)}`;

export function addIncident(incident, then) {
  // With an id of its own it replaces no other, so that its undoing loses nothing.
  const [random] = crypto.getRandomValues(new Uint32Array(1));
  const it = { ...incident, id: `page-${random.toString(36)}` };
  return edit(
    `Added an incident on ${where(it)}`,
    () => put(it),
    () => drop(it),
    then,
  );
}

export function correctIncident(before, after) {
  const it = { ...before, ...after };
  return edit(
    `Corrected the incident on ${where(it)}`,
    () => put(it),
    () => put(before),
  );
}

export const withdrawIncident = (it) =>
  edit(
    `Withdrew the incident on ${where(it)}`,
    () => drop(it),
    () => put(it),
  );

export const markFalse = (it, then) =>
  edit(
    `Judged false: ${where(it)}`,
    () => judge(it),
    () => reopen(it),
    then,
  );

export const unmarkFalse = (it) =>
  edit(
    `Put back in the queue: ${where(it)}`,
    () => reopen(it),
    () => judge(it),
  );

onKey("U", undo); // also once the message is closed
byId("undo").onclick = once(undo);
byId("dismiss").onclick = () => {
  byId("outcome").hidden = true;
};
