// Lists of changed files, their diffs, and undo. A `selection` is {id} for one change, or {agent, since} for many.

import { api, button, confirmed, counted, element, showList, toast } from "./common.js";

const OPEN_AT_FIRST = 5;
const LINES_AT_ONCE = 400;

export async function undo(selection, title) {
  let query = selection;
  // One change is taken back at once, since that can itself be undone. For many, say first what will happen.
  let reply = await api("undo", { ...query, dry_run: !selection.id });
  if (reply.conflict) {
    const ways = [reply.hasRest && ["Undo only the rest", "rest"], reply.canOverwrite && ["Restore anyway", "overwrite"]].filter(Boolean);
    if (!ways.length) throw new Error(reply.conflict);
    const answer = await confirmed("Later work is in the way", reply.conflict, ways[0][0], ways[1]?.[0]);
    if (!answer) return;
    query = { ...query, [ways[answer === "yes" ? 0 : 1][1]]: true };
    reply = await api("undo", query);
  } else if (!selection.id) {
    if (!(await confirmed(title, reply.message, "Undo"))) return;
    reply = await api("undo", query);
  }
  if (reply.conflict) throw new Error(reply.conflict);
  const replies = [reply];
  if (reply.needsPaths) {
    const choice = `${reply.message} To take back only some of them, use Undo file.`;
    if (await confirmed("Some files may be your own work", choice, "Undo them too")) {
      query = { ...query, force: true };
      replies.push((reply = await api("undo", query)));
    }
  }
  if (reply.configs?.length && selection.id) {
    const warning = `${reply.message} Restore those only if their diffs are safe.`;
    if (await confirmed("Some files were left", warning, "Restore them too")) {
      replies.push((reply = await api("undo", { ...query, configs: true })));
    }
  }
  const ids = replies.map((one) => one.undoId).filter(Boolean).reverse();
  async function redo() {
    for (const id of ids) await undo({ id });
  }
  toast(reply.conflict ?? reply.message, { action: ids.length > 0 && button("Redo", redo) });
}

// The returned element's `load()` fetches the list, and fetches it afresh when called again.
export function fileList(selection, whenEmpty) {
  const list = element("ul.files");
  const status = element("p.muted", "Loading…");
  const more = button("Show more files", () => load(files.length));
  const box = element("div.file-list", list, element("div.bar", status, more));
  let files = [];
  let round = 0;
  more.hidden = true;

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
    const open = reply.total <= OPEN_AT_FIRST;
    showList(list, files, (file) => `${file.nth} ${file.undone} ${file.status} ${file.path}`, (file) => fileRow(selection, file, open));
    more.hidden = files.length >= reply.total;
    status.textContent = files.length ? `${files.length} of ${counted(reply.total, "file")}` : whenEmpty;
    status.parentElement.hidden = more.hidden && files.length > 0;
  }

  box.load = () => load(0, files.length).catch((error) => (status.textContent = error.message));
  return box;
}

function fileRow(selection, file, open) {
  const query = { ...selection, path: file.path };
  const sizes = element("span.sizes.code");
  const body = element("div.diff-body");
  const summary = element("summary", element(`span.tag.${file.status}`, file.status), element("span.code.name", file.name), sizes);
  if (file.undone) summary.append(element("span.tag", "undone"));
  const details = element("details", summary, body);
  const takeBack = button("Undo file", () => undo(query, `Undo the changes to ${file.name}?`), { style: "quiet", about: file.name });
  const row = element("li", details, takeBack);
  takeBack.hidden = file.undone;
  let shown;

  async function show() {
    if (!details.open) return;
    const diff = await api("diff", { ...query, nth: file.nth }).catch((error) => ({ text: "", note: error.message }));
    if (shown === diff.text + diff.note) return;
    shown = diff.text + diff.note;
    const more = diff.is_cut ? "…" : "";
    sizes.replaceChildren(...(diff.text ? [element("ins", `+${diff.added}${more}`), element("del", `−${diff.removed}${more}`)] : []));
    body.replaceChildren(diff.text ? diffView(diff) : element("p.muted", diff.note ? `No diff: ${diff.note}` : "No lines differ."));
  }

  details.addEventListener("toggle", show);
  details.open = open && !file.isFolder;
  row.update = () => shown !== undefined && show();
  return row;
}

function diffView(diff) {
  const lines = diff.text.replace(/\n$/, "").split("\n");
  const table = element("div.diff.code");
  const more = button("Show more lines", showMore, { style: "quiet" });
  const cut = element("p.muted", "This diff is cut here. `workspace-tools diff` prints all of it.");
  let [shown, before, after] = [0, 0, 0];

  function showMore() {
    for (const line of lines.slice(shown, (shown += LINES_AT_ONCE))) {
      const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
      if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
      const row = element(`div.${{ "+": "plus", "-": "minus", " ": "same" }[line[0]] ?? "hunk"}`, element("span", line));
      if (line[0] === "-") row.dataset.line = before;
      if ("+ ".includes(line[0])) row.dataset.line = after++;
      if ("- ".includes(line[0])) before++;
      table.append(row);
    }
    more.hidden = shown >= lines.length;
    cut.hidden = !(more.hidden && diff.is_cut);
  }

  showMore();
  return element("div", table, more, cut);
}
