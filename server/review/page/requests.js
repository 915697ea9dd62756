// The cards on which the user answers a request, and the ways in which a waiting one gets noticed.

import { $, act, agentName, api, button, confirmed, counted, element, setText } from "./common.js";
import { rowView } from "./rows.js";

// A card that has just appeared or moved takes no answer for this long. The click was probably meant for another.
const SETTLE_MS = 1500;

export function requestCard(request, onAnswered) {
  const tried = element("div.tried", element("p.muted", "Loading…"));
  const late = element("p.alert", "The call has stopped waiting. If you allow it, nothing runs until the agent repeats it.");
  const answer = (label, allow, style) => button(label, () => send(allow), { style, about: `${request.action} for ${request.agent}` });
  const further = request.further.map(({ label, allow }) => answer(label, allow));
  const actions = element("div.actions", answer("Deny", false), ...further, answer(further.length ? "Allow once" : "Allow", true, "primary"));
  const card = element(
    "li.card.request",
    element("div.bar", element("h3", `Allow ${request.action}?`), agentName(request.agent)),
    tried,
    late,
    element("div.bar", element("p.muted", request.risk), actions),
  );
  let view, top, timer, isLoading;

  async function send(allow) {
    const warning = `You have not seen ${counted(view.unshown, "line")} of this request. Allowing it allows those too.`;
    if (allow && view.unshown && !(await confirmed("Part of it is not shown", warning, "Allow all of it"))) return;
    await act("answer", { id: request.id, allow })();
    onAnswered();
  }

  function hold() {
    const disable = (value) => [...actions.children].forEach((one) => (one.ariaDisabled = value));
    top = card.offsetTop;
    disable("true");
    clearTimeout(timer);
    if (view) timer = setTimeout(disable, SETTLE_MS, null);
  }

  async function load() {
    const fetchFrom = (offset) => api("request", { id: request.id, offset });
    isLoading = true;
    try {
      view = rowView(await fetchFrom(0), fetchFrom);
      tried.replaceChildren(view);
      hold();
    } catch (error) {
      tried.replaceChildren(element("p.muted", error.message));
    }
    isLoading = false;
  }

  card.holdIfMoved = () => card.offsetTop !== top && hold();
  card.update = ({ mustRepeat }) => {
    late.hidden = !mustRepeat;
    if (!view && !isLoading) load();
  };
  return card;
}

const announced = new Set();

// The header stays in view, a tab shows its title and icon, and a notification reaches another window.
export function announce(waiting, name) {
  document.title = `${waiting.length ? `(${waiting.length}) Waiting for you · ` : ""}${name} · Review`;
  const [link, icon] = [$("link[rel=icon]"), waiting.length ? "/waiting.svg" : "/icon.svg"];
  if (link.getAttribute("href") !== icon) link.href = icon;
  $("#to-waiting").hidden = !waiting.length;
  setText($("#to-waiting"), `${waiting.length} waiting for you`);
  setText($("#news"), waiting.length ? `${counted(waiting.length, "request")} waiting for you` : "");
  $("#notify").hidden = window.Notification?.permission !== "default";
  const fresh = waiting.filter(({ id }) => !announced.has(id));
  fresh.forEach(({ id }) => announced.add(id));
  if (fresh.length && !document.hasFocus() && window.Notification?.permission === "granted") {
    const notice = new Notification(`Agent ${fresh[0].agent} is waiting in ${name}`, { body: `Allow ${fresh[0].action}?`, tag: name });
    notice.onclick = () => (window.focus(), $("#to-waiting").click());
  }
}

$("#notify").addEventListener("click", () => Notification.requestPermission());
