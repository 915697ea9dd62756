// One row of the activity list: a call, the result of its command, and its change.

import { fileList } from "./changes.js";
import { agentName, api, button, element, scrollable, setText, speaker } from "./common.js";
import { opposite, undo } from "./undo.js";

function clock(seconds) {
  const time = new Date(seconds * 1000);
  const isToday = time.toDateString() === new Date().toDateString();
  const format = isToday ? { timeStyle: "medium" } : { month: "short", day: "numeric" };
  const made = element("time.muted", time.toLocaleString([], { ...format, hourCycle: "h23" }));
  made.title = time.toLocaleString();
  return made;
}

// `view` has the `agent` that the list is filtered to, and `show(choice)` to change what is listed.
export function timelineRow(view) {
  const row = element("li.event");
  let call = [];
  let time;
  row.update = (item) => {
    // A change can be listed before its call is logged. Only the call's part is then drawn again, so an open diff stays open.
    if (time !== item.time) {
      for (const part of call) part.remove();
      [call, time] = [callParts(item), item.time];
      row.prepend(...call);
    }
    if (item.change) (row.change ??= row.appendChild(changeBox(item.change, item.agent, view))).update(item.change);
  };
  return row;
}

function callParts(item) {
  const verdict = item.heading || (item.outcome !== "ok" && item.outcome);
  const what = element(
    "div.what",
    element("span.tool", item.tool),
    item.subject && element("span.code", item.subject),
    verdict && element(`span.tag.${item.outcome.replace(/\W/g, "")}`, verdict),
  );
  const alert = item.alert && element("p.alert", item.alert);
  return [clock(item.time), agentName(item.agent), what, alert, (item.result || item.command) && resultBox(item)].filter(Boolean);
}

function resultBox({ agent, result, command, tool }) {
  const body = element("div");
  const details = element("details.result", element("summary.muted", tool === "job" ? "Last output" : "Result"), body);
  details.addEventListener("toggle", async () => {
    if (!details.open) return;
    const missing = { notice: "No output was kept." };
    const { text, notice } = result ? await api("result", { agent, id: result }).catch((error) => ({ notice: error.message })) : missing;
    const remark = notice || (!text && "It printed nothing.");
    const parts = [command && scrollable(command, "The command"), text && scrollable(text, "Output"), remark && element("p.muted", remark)];
    body.replaceChildren(...parts.filter(Boolean));
  });
  return details;
}

function changeBox({ id, reverse }, agent, view) {
  const text = element("span");
  const undone = element("span.tag");
  const lost = element("p.alert");
  const files = fileList({ id }, "No file differs.");
  const since = () => ({ agent: view.agent, since: id });
  const title = () => (view.agent ? `Undo this change and ${view.agent}'s later ones?` : "Undo this change and all later ones?");
  const footer = element(
    "div.bar",
    element("span.muted.code", id),
    element(
      "div.actions",
      button("Files changed since here", () => view.show({ view: "files", since: id }), { style: "quiet" }),
      button("Undo everything since here", () => undo(since(), { title: title() }), { style: "quiet" }),
    ),
  );
  const details = element("details", element("summary", text, undone), files, footer);
  const takeBack = button(reverse, () => undo({ id }, { reverse: opposite(reverse) }), { style: "quiet", about: `change ${id} by ${speaker(agent)}` });
  const box = element("div.change", details, takeBack, lost);
  let version;
  details.addEventListener("toggle", () => details.open && files.load());
  box.update = (change) => {
    setText(text, change.summary[0].toUpperCase() + change.summary.slice(1));
    setText(lost, change.lost && `Cannot be undone: ${change.lost}.`);
    setText(undone, change.undone ? "undone" : "partly undone");
    lost.hidden = !change.lost;
    undone.hidden = !change.undone && !change.undoneCount;
    takeBack.hidden = change.undone;
    if (details.open && version !== `${change.count} ${change.undoneCount}`) files.load();
    version = `${change.count} ${change.undoneCount}`;
  };
  return box;
}
