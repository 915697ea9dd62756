// Keeps the page in line with the server's overview.

import { fileList, undo } from "./changes.js";
import { $, api, button, counted, element, setText, showList, toast } from "./common.js";

const POLL_MS = 300;
const HIDDEN_POLL_MS = 2000;
const PAGE = 50;
const USER = "(user)";

const shown = { view: "calls", agent: null, since: null, limit: PAGE };
let now = 0;
let pile = {};

const act = (action, query) => async () => toast((await api(action, query)).message);
const agentName = (name) => element("span.agent", name === USER ? "you" : name);

function clock(seconds) {
  const time = new Date(seconds * 1000);
  const isToday = time.toDateString() === new Date().toDateString();
  const format = isToday ? { timeStyle: "medium" } : { month: "short", day: "numeric" };
  const made = element("time.muted", time.toLocaleString([], { ...format, hourCycle: "h23" }));
  made.title = time.toLocaleString();
  return made;
}

function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  return whole < 3600 ? `${Math.floor(whole / 60)} min` : `${(whole / 3600).toFixed(1)} h`;
}

function scrollable(text, label) {
  return Object.assign(element("pre", text), { tabIndex: 0, role: "group", ariaLabel: label });
}

function requestCard(request) {
  const answer = (label, allow, style) => button(label, act("answer", { id: request.id, allow }), { style, about: request.action });
  const further = request.further.map(({ label, allow }) => answer(label, allow));
  const actions = element("div.actions", answer("Deny", false), ...further, answer(further.length ? "Allow once" : "Allow", true, "primary"));
  return element(
    "li.card.request",
    element("div.bar", element("h3", `Allow ${request.action}?`), agentName(request.agent)),
    scrollable(request.tried, "What was tried"),
    element("div.bar", element("p.muted", request.risk), actions),
  );
}

function runningCard(running) {
  const about = element("span.muted");
  const output = scrollable("", "Latest output");
  const stop = button("Stop", act("stop", { id: running.id }), { style: "danger", about: running.command });
  const card = element(
    "li.card.command",
    element("div.bar", element("h3.code", running.command), element("div.actions", agentName(running.agent), about, stop)),
    output,
  );
  card.update = ({ job, ports, started_at, output: text }) => {
    const parts = [job && `job ${job}`, ...ports.map((port) => `port ${port}`), duration(now - started_at)];
    setText(about, parts.filter(Boolean).join(" · "));
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
    setText(output, text.trimEnd());
    output.hidden = !text.trim();
    if (atEnd) requestAnimationFrame(() => (output.scrollTop = output.scrollHeight));
  };
  return card;
}

function timelineRow(item) {
  const what = element(
    "div.what",
    element("span.tool", item.tool),
    item.subject && element("span.code", item.subject),
    item.outcome !== "ok" && element(`span.tag.${item.outcome.replace(/\W/g, "")}`, item.outcome),
  );
  const row = element("li.event", clock(item.time), agentName(item.agent), what, item.alert && element("p.alert", item.alert));
  row.update = ({ change }) => change && (row.change ??= row.appendChild(changeBox(change))).update(change);
  return row;
}

function changeBox({ id, shared }) {
  const text = element("span");
  const undone = element("span.tag", "undone");
  const files = fileList({ id }, "No file differs.");
  const footer = element(
    "div.bar",
    element("span.muted.code", id),
    element(
      "div.actions",
      button("Files changed since here", () => show({ view: "files", agent: null, since: id }), { style: "quiet" }),
      button("Undo everything since here", () => undo({ since: id }, "Undo this change and all later ones?"), { style: "quiet" }),
    ),
  );
  const doubt = shared && element("p.muted", "This may include what you or another agent saved while the command ran.");
  const details = element("details", element("summary", text, undone), doubt, files, footer);
  const takeBack = button("Undo", () => undo({ id }), { style: "quiet", about: `change ${id}` });
  const box = element("div.change", details, takeBack);
  let count;
  details.addEventListener("toggle", () => details.open && files.load());
  box.update = (change) => {
    setText(text, change.summary[0].toUpperCase() + change.summary.slice(1));
    undone.hidden = !change.undoneCount;
    undone.textContent = change.undone ? "undone" : "partly undone";
    takeBack.hidden = change.undone;
    if (details.open && count !== change.count) files.load();
    count = change.count;
  };
  return box;
}

function agentRow({ name }) {
  const cost = element("span.muted");
  cost.title = "An estimate for all its results in the log, at four characters a token";
  const takeBack = button("Undo all", () => undo({ agent: name }, `Undo all of ${name}'s changes?`), { style: "quiet", about: `of ${name}` });
  const row = element("li.bar", element("div", element("strong", name), cost), takeBack);
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  row.update = ({ calls, tokens, hasChanges }) => {
    setText(cost, calls ? `${counted(calls, "call")} · ~${compact.format(tokens)} tokens` : "…");
    takeBack.hidden = !hasChanges;
  };
  return row;
}

function grantRow(grant) {
  const name = `${grant.kind} ${grant.value}`.trim();
  const revoke = button("Revoke", act("revoke", { id: grant.id }), { style: "quiet", about: name });
  return element("li.bar", element("div", element("span.code", name), element("span.muted", grant.scope)), revoke);
}

function deniedRow(request) {
  const allow = button("Allow", act("answer", { id: request.id, allow: true }), { style: "quiet", about: request.action });
  allow.title = request.risk;
  const command = request.kind === "unsandboxed" && scrollable(request.tried, "The whole command");
  return element("li.bar", element("div", element("span", request.action), command, element("span.muted", `for agent ${request.agent}`)), allow);
}

function showSection(id, items, keyOf, make) {
  const section = $(id);
  const [empty, count] = [$(".empty", section), $(".count", section)];
  showList($("ul, ol", section), items, keyOf, make);
  if (count) setText(count, String(items.length));
  if (empty) empty.hidden = items.length > 0;
  else section.hidden = !items.length;
}

// All the changes that still stand, as one diff for each file.
function showPile(latestChange) {
  const selection = { agent: shown.agent, since: shown.since };
  if (pile.key !== JSON.stringify(selection)) {
    pile = { key: JSON.stringify(selection), files: fileList(selection, "No file differs.") };
    const scope = `${shown.agent ? `${shown.agent}'s` : "All"} changes${shown.since ? ` since ${shown.since}` : ""}`;
    const takeBack = button("Undo these", () => undo(selection, "Undo all of these changes?"), { style: "quiet" });
    $("#pile").replaceChildren(element("div.bar", element("p.muted", `${scope}, as one diff for each file`), takeBack), pile.files);
  }
  if (pile.version !== String(latestChange) && !pile.loading) {
    const mine = Object.assign(pile, { version: String(latestChange), loading: true });
    mine.files.load().finally(() => (mine.loading = false));
  }
}

function render(state) {
  now = state.now;
  const name = state.folder.split(/[\\/]/).pop();
  document.title = `${state.waiting.length ? `(${state.waiting.length}) ` : ""}${name} · Review`;
  setText($("#name"), name);
  setText($("#folder"), state.folder);
  setText($("#install"), `workspace-tools install claude-code ${state.quotedFolder}`);
  const isNew = !state.agents.length && !state.latestChange;
  $("#welcome").hidden = !isNew;
  $("#activity").hidden = isNew;

  const byId = (item) => item.id;
  showSection("#waiting", state.waiting, byId, requestCard);
  showSection("#running", state.running, byId, runningCard);
  showSection("#agents", state.agents, (agent) => agent.name, agentRow);
  showSection("#grants", state.grants, byId, grantRow);
  showSection("#denied", state.denied, byId, deniedRow);
  showSection("#timeline", state.timeline, (item) => item.key, timelineRow);
  showList($("#agent"), ["", ...state.agents.map((agent) => agent.name)], String, (agent) => new Option(agent || "All agents", agent));
  $("#older").hidden = !state.hasMore;
  if (shown.view === "files") showPile(state.latestChange);
}

let timer;
let round = 0;
async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const query = { agent: shown.agent, limit: shown.limit, changes_only: shown.view === "changes", visible: !document.hidden };
  const state = await api("overview", query).catch((error) => error);
  if (mine !== round) return;
  const failed = state instanceof Error;
  timer = setTimeout(refresh, document.hidden || failed ? HIDDEN_POLL_MS : POLL_MS);
  setText($("#problem"), failed ? state.message : "");
  setText($("#connection"), failed ? "Not connected" : "Live");
  $("#connection").className = failed ? "lost" : "live";
  $("#problem").hidden = !failed;
  $("#content").inert = failed;
  if (!failed) {
    $("#content").hidden = false;
    render(state);
  }
}

function show(choice) {
  Object.assign(shown, { limit: PAGE, since: null }, choice);
  for (const tab of document.querySelectorAll("[data-view]")) tab.ariaPressed = String(tab.dataset.view === shown.view);
  $("#agent").value = shown.agent ?? "";
  $("#timeline").hidden = shown.view === "files";
  $("#pile").hidden = shown.view !== "files";
  if (choice.since) $("#activity-title").focus();
  refresh();
}

for (const tab of document.querySelectorAll("[data-view]")) tab.addEventListener("click", () => show({ view: tab.dataset.view }));
$("#agent").addEventListener("change", (event) => show({ agent: event.target.value || null }));
$("#older").addEventListener("click", () => show({ limit: Math.min(shown.limit + 2 * PAGE, 1000) }));
addEventListener("acted", refresh);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
