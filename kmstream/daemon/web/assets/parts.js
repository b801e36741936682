// The pieces of the lists. Whatever is not an element goes in as text.

import { element } from "./view.js";

export const anchor = (href, ...words) => element("a", { href }, ...words);
export const muted = (...words) => element("p", { className: "muted" }, ...words);

// An incident's `stream` is a name, or the names and patterns of the streams that share it.
export const isShared = Array.isArray;
export const FEW_NAMES = 3;
export const rest = (names) =>
  names.length > FEW_NAMES ? ` and ${names.length - FEW_NAMES} more` : "";
export const named = (stream) =>
  isShared(stream) ? stream.slice(0, FEW_NAMES).join(", ") + rest(stream) : stream;

// The second click of a double click would land on whatever has taken the first one's place.
export const once = (action) => (event) => event.detail > 1 || action();

export const button = (words, action) =>
  element("button", { type: "button", className: "link", onclick: once(action) }, words);

// A row is its key and its cells. The first `words` columns hold no numbers.
export function table(title, headers, rows, words = 1) {
  const line = (tag, key, cells) => {
    const made = cells.map((cell, column) =>
      element(tag, { className: column < words ? "words" : "" }, ...[cell].flat()),
    );
    return element("tr", { key }, ...made);
  };
  const lines = [
    line("th", "", headers),
    ...rows.map(([key, ...cells]) => line("td", `:${key}`, cells)),
  ];
  return element(
    "div",
    { className: "listed", key: headers.join() },
    element("h2", {}, title),
    element("div", { className: "scroll" }, element("table", {}, ...lines)),
  );
}
