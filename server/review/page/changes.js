// Lists of changed files, and their diffs. A `selection` is {id} for one change, or {agent, since} for many.

import { api, button, counted, element, showList, statusTag } from "./common.js";
import { rowView } from "./rows.js";
import { undo } from "./undo.js";

const OPEN_AT_FIRST = 5;

const sizesOf = ({ added, removed }) =>
  added || removed ? [element("ins", `+${added.toLocaleString("en")}`), element("del", `−${removed.toLocaleString("en")}`)] : [];

// The returned element's `load()` fetches the list, and fetches it afresh when called again.
export function fileList(selection, whenEmpty) {
  const list = element("ul.files");
  const status = element("p.muted", "Loading…");
  const more = button("Show more files", () => load(files.length));
  const totals = element("p.totals.sizes");
  const doubt = element("p.doubt.muted", "This may include what you or another agent saved while a command ran.");
  const box = element("div.file-list", doubt, totals, list, element("div.bar", status, more));
  let files = [];
  let round = 0;
  more.hidden = doubt.hidden = true;

  async function load(offset, wanted = 0) {
    const mine = ++round;
    let loaded = files.slice(0, offset);
    let reply;
    do {
      reply = await api("files", { ...selection, offset: loaded.length });
      loaded = loaded.concat(reply.files);
    } while (reply.files.length && loaded.length < Math.min(wanted, reply.total));
    if (mine !== round) return;
    files = loaded;
    doubt.hidden = !reply.isShared;
    const open = reply.total <= OPEN_AT_FIRST;
    showList(list, files, (file) => `${file.nth} ${file.undone} ${file.status} ${file.paths}`, (file) => fileRow(selection, file, open));
    more.hidden = files.length >= reply.total;
    status.textContent = files.length ? `${files.length} of ${counted(reply.total, "file")}` : whenEmpty;
    status.parentElement.hidden = more.hidden && files.length > 0;
    if (!offset) count(reply.total).catch((error) => totals.replaceChildren(error.message));
  }

  let counting = 0;
  async function count(listed) {
    const mine = ++counting;
    const sum = { added: 0, removed: 0 };
    totals.hidden = listed < (selection.id ? 2 : 1);
    for (let offset = 0; offset !== null && !totals.hidden; ) {
      const reply = await api("totals", { ...selection, offset });
      if (mine !== counting || !box.isConnected) return;
      [sum.added, sum.removed, offset] = [sum.added + reply.added, sum.removed + reply.removed, reply.next];
      totals.replaceChildren(element("span", counted(reply.files, "file")), ...sizesOf(sum), offset === null ? "" : "so far");
    }
  }

  box.load = () => load(0, files.length).catch((error) => (status.textContent = error.message));
  return box;
}

function fileRow(selection, file, open) {
  const query = { ...selection, paths: file.paths };
  const sizes = element("span.sizes.code");
  const body = element("div.diff-body");
  const summary = element("summary", statusTag(file.status), element("span.code.name", file.name), sizes);
  if (file.undone) summary.append(element("span.tag", "undone"));
  const details = element("details", summary, body);
  const takeBack = button("Undo file", () => undo(query, { title: `Undo the changes to ${file.name}?` }), { style: "quiet", about: file.name });
  const row = element("li", details, takeBack);
  takeBack.hidden = file.undone;
  let shown;

  async function show() {
    if (!details.open) return;
    const fetchFrom = (offset) => api("diff", { ...query, nth: file.nth, offset });
    const diff = await fetchFrom(0).catch((error) => ({ notes: [error.message], images: [], total: 0 }));
    if (shown === JSON.stringify(diff)) return;
    shown = JSON.stringify(diff);
    sizes.replaceChildren(...sizesOf(diff));
    const parts = diff.notes.map((note) => element("p.note", note));
    if (diff.images.length) parts.push(element("div.images", ...diff.images.map((image) => picture(image, file.name))));
    if (diff.total) parts.push(rowView(diff, fetchFrom));
    body.replaceChildren(...(parts.length ? parts : [element("p.muted", file.isFolder ? "This is a folder." : "No lines differ.")]));
  }

  details.addEventListener("toggle", show);
  details.open = open && !file.isFolder;
  row.update = () => shown !== undefined && show();
  return row;
}

function picture({ label, url }, name) {
  return element("figure", url && Object.assign(element("img"), { src: url, alt: `${name}. ${label}` }), element("figcaption.muted", label));
}
