// Keeps the page in line with the server's overview.

import { fileList } from "./changes.js";
import { $, act, agentName, api, button, confirmed, counted, element, moveFocusTo, scrollable, setText, showList } from "./common.js";
import { announce, requestCard } from "./requests.js";
import { timelineRow } from "./timeline.js";
import { undo } from "./undo.js";

const POLL_MS = 300;
const HIDDEN_POLL_MS = 2000;
// After this long with no answer, what the page shows may be out of date.
const PATIENCE_MS = 4000;
const TYPING_MS = 120;
const PAGE = 50;

const shown = { view: "calls", agent: null, since: null, search: "", limit: PAGE, show };
// The ids of the denied requests that the user wants to read again.
const reconsidered = new Set();
let latest;
let pile = {};

function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  return whole < 3600 ? `${Math.floor(whole / 60)} min` : `${(whole / 3600).toFixed(1)} h`;
}

function runningCard(running) {
  const about = element("span.muted");
  const output = scrollable("", "Latest output");
  const stalled = element("p.alert", "Its server does not answer, and may be suspended. The command may still be running.");
  const stop = button("Stop", act("stop", { id: running.id }), { style: "danger", about: `${running.command} of ${running.agent}` });
  const links = element("div.links");
  const openPorts = button("Let my browser reach it", async () => {
    if (await confirmed(`Open the ports of ${running.agent}'s jobs?`, running.portsRisk, "Allow")) await act("open_ports", { id: running.id })();
  });
  const card = element(
    "li.card.command",
    element("div.bar", element("h3.code", running.command), element("div.actions", agentName(running.agent), about, stop)),
    stalled,
    links,
    openPorts,
    output,
  );
  card.update = ({ job, ports, open_ports, is_stalled, started_at, output: text }) => {
    setText(about, [job && `job ${job}`, is_stalled ? "no answer" : duration(latest.now - started_at)].filter(Boolean).join(" · "));
    stalled.hidden = !is_stalled;
    showList(links, is_stalled ? [] : open_ports, String, portLink);
    openPorts.hidden = is_stalled || !job || !ports.length || open_ports.length > 0;
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
    setText(output, text.trimEnd());
    output.hidden = !text.trim();
    if (atEnd) requestAnimationFrame(() => (output.scrollTop = output.scrollHeight));
  };
  return card;
}

// It need not be the port that the job prints, which another program of the user's may have.
function portLink(port) {
  const address = `http://localhost:${port}/`;
  return Object.assign(element("a", `Open ${address}`), { href: address, target: "_blank", rel: "noopener noreferrer" });
}

function agentRow({ name }) {
  const cost = element("span.muted");
  cost.title = "An estimate for all its results in the log, at four characters a token";
  const takeBack = button("Undo all", () => undo({ agent: name }, { title: `Undo all of ${name}'s changes?` }), { style: "quiet", about: `of ${name}` });
  const row = element("li.bar", element("div", element("strong", name), cost), takeBack);
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  row.update = ({ calls, tokens, hasChanges }) => {
    setText(cost, calls ? `${counted(calls, "call")} · ~${compact.format(tokens)} tokens` : "");
    takeBack.hidden = !hasChanges;
  };
  return row;
}

function grantRow({ id, name, scope }) {
  const revoke = button("Revoke", act("revoke", { id }), { style: "quiet", about: `${name} ${scope}` });
  return element("li.bar", element("div", element("span.code", name), element("span.muted", scope)), revoke);
}

// Allowing it takes its card, so that what was tried is read first.
function deniedRow({ id, action, agent, command }) {
  function reconsider() {
    reconsidered.add(id);
    render(latest);
    moveFocusTo($("#waiting ul").rowsByKey.get(id));
  }
  const again = button("Reconsider", reconsider, { style: "quiet", about: `${action} for ${agent}` });
  const whole = command && scrollable(command, "The command");
  return element("li.bar", element("div", element("span", action), whole, element("span.muted", `for agent ${agent}`)), again);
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
    const takeBack = button("Undo these", () => undo(selection, { title: "Undo all of these changes?" }), { style: "quiet" });
    $("#pile").replaceChildren(element("div.bar", element("p.muted", `${scope}, as one diff for each file`), takeBack), pile.files);
  }
  if (pile.version !== String(latestChange) && !pile.loading) {
    const mine = Object.assign(pile, { version: String(latestChange), loading: true });
    mine.files.load().finally(() => (mine.loading = false));
  }
}

const isFiltered = () => Boolean(shown.search || shown.agent || shown.view !== "calls");

function render(state) {
  latest = state;
  const name = state.folder.split(/[\\/]/).pop();
  announce(state.waiting, name);
  setText($("#name"), name);
  setText($("#folder"), state.folder);
  setText($("#install"), `workspace-tools install claude-code ${state.quotedFolder}`);
  const isNew = !state.agents.length && !state.latestChange && !isFiltered() && !state.timeline.length;
  $("#welcome").hidden = !isNew;
  $("#activity").hidden = isNew;

  const byId = (item) => item.id;
  showSection("#waiting", [...state.waiting, ...state.denied.filter(({ id }) => reconsidered.has(id))], byId, (request) =>
    requestCard(request, () => reconsidered.delete(request.id)),
  );
  for (const card of $("#waiting ul").children) card.holdIfMoved();
  showSection("#running", state.running, byId, runningCard);
  showSection("#agents", state.agents, (agent) => agent.name, agentRow);
  showSection("#grants", state.grants, byId, grantRow);
  showSection("#denied", state.denied, byId, deniedRow);
  showSection("#timeline", state.timeline, (item) => item.key, () => timelineRow(shown));
  setText($("#timeline .empty"), isFiltered() ? "Nothing in the log matches." : "Nothing here yet.");
  showList($("#agent"), ["", ...state.agents.map((agent) => agent.name)], String, (agent) => new Option(agent || "All agents", agent));
  $("#older").hidden = !state.hasMore || shown.limit >= state.mostRows;
  $("#longest").hidden = !state.hasMore || shown.limit < state.mostRows;
  $("#to-running").hidden = !state.running.length;
  if (shown.view === "files") showPile(state.latestChange);
}

function showConnection(label, problem = "") {
  setText($("#problem"), problem);
  setText($("#connection"), label);
  $("#connection").className = problem ? "lost" : "live";
  $("#problem").hidden = !problem;
  $("#content").inert = Boolean(problem);
}

let timer;
let watchdog;
let round = 0;
async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const { agent, limit, search, view } = shown;
  const stalled = "This page's server does not answer, so what is shown may be out of date. If you suspended it with Ctrl-Z, resume it with `fg`.";
  watchdog ??= setTimeout(showConnection, PATIENCE_MS, "Not answering", stalled);
  const filters = { changes_only: view === "changes", failures_only: view === "failures" };
  const state = await api("overview", { agent, limit, search, ...filters, visible: !document.hidden }).catch((error) => error);
  watchdog = clearTimeout(watchdog);
  if (mine !== round) return;
  const failed = state instanceof Error;
  timer = setTimeout(refresh, document.hidden || failed ? HIDDEN_POLL_MS : POLL_MS);
  if (failed) return showConnection("Not connected", state.message);
  showConnection("Live");
  $("#content").hidden = false;
  const focused = document.activeElement;
  render(state);
  // A button that has done its job may have been hidden, as Undo is.
  if (focused.isConnected && focused.hidden) moveFocusTo(focused.closest("li") ?? $("#name"));
}

function show(choice) {
  Object.assign(shown, { limit: PAGE, since: null }, choice);
  for (const tab of document.querySelectorAll("[data-view]")) tab.ariaPressed = String(tab.dataset.view === shown.view);
  $("#agent").value = shown.agent ?? "";
  $("#timeline").hidden = shown.view === "files";
  $("#search").hidden = shown.view === "files";
  $("#pile").hidden = shown.view !== "files";
  if (choice.since) $("#activity-title").focus();
  refresh();
}

for (const tab of document.querySelectorAll("[data-view]")) tab.addEventListener("click", () => show({ view: tab.dataset.view }));
$("#agent").addEventListener("change", (event) => show({ agent: event.target.value || null }));
$("#older").addEventListener("click", () => show({ limit: Math.min(shown.limit + 2 * PAGE, latest.mostRows) }));
let typing;
$("#search").addEventListener("input", (event) => {
  clearTimeout(typing);
  typing = setTimeout(show, TYPING_MS, { search: event.target.value });
});
for (const link of document.querySelectorAll("[data-to]")) {
  link.addEventListener("click", () => {
    const heading = $(`#${link.dataset.to}-title`);
    heading.focus({ preventScroll: true });
    heading.scrollIntoView();
  });
}
addEventListener("acted", refresh);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
