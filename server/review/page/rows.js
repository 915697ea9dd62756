// Draws a diff, or the text of a request, from the rows that the server sends a page at a time.

import { button, counted, element } from "./common.js";

// An unchanged stretch of a line is folded if it is longer than this, and its two ends stay.
const FOLD_CHARACTERS = 400;
const END_CHARACTERS = 80;

function unchanged(text) {
  if (text.length <= FOLD_CHARACTERS) return text;
  const characters = [...text];
  const middle = characters.slice(END_CHARACTERS, -END_CHARACTERS);
  const unfold = button(`Show ${counted(middle.length, "unchanged character")}`, () => unfold.replaceWith(middle.join("")), { style: "fold" });
  return element("span", characters.slice(0, END_CHARACTERS).join(""), unfold, characters.slice(-END_CHARACTERS).join(""));
}

function drawn({ kind, line, parts }) {
  const hasUnchanged = parts.length > 1 || kind === "same";
  const pieces = parts.map((part, at) => (at % 2 ? part && element("mark", part) : hasUnchanged ? unchanged(part) : part));
  const row = element(`div.${kind}`, element("span", ...pieces));
  if (line) row.dataset.line = line;
  return row;
}

// `first` is the first reply, and `fetchFrom(offset)` gives a later one. The element's `unshown` counts the rows left.
export function rowView(first, fetchFrom) {
  const table = element("div.diff.code");
  const status = element("strong");
  const more = button("Show more lines", async () => add(await fetchFrom(table.children.length)));
  const footer = element("div.bar.unshown", status, more);
  const view = element("div", table, footer);

  function add({ rows, total }) {
    table.append(...rows.map(drawn));
    view.unshown = total - table.children.length;
    status.textContent = `${counted(view.unshown, "more line")} not shown yet`;
    footer.hidden = view.unshown <= 0;
  }

  add(first);
  return view;
}
