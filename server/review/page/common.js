// Talking to the server, and building the page. Text from agents only ever becomes text nodes.

export const $ = (selector, within = document) => within.querySelector(selector);

// The secret leaves the address bar at once, so that a screenshot or a shared screen does not give it away.
function takeSecret() {
  if (location.hash) {
    sessionStorage.setItem("secret", location.hash.slice(1));
    history.replaceState(null, "", "/");
  }
}
takeSecret();
addEventListener("hashchange", takeSecret);

export async function api(action, query) {
  const response = await fetch(`/api/${action}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${sessionStorage.getItem("secret")}` },
    body: JSON.stringify(query),
  }).catch(() => {
    throw new Error("This page's server has stopped. Run `workspace-tools review` again, and open the new address.");
  });
  const reply = await response.json().catch(() => ({ error: "The server failed. Its terminal has the details." }));
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

// element("p.muted", "text", child) makes <p class="muted">. Empty children are left out.
export function element(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.filter(Boolean));
  return made;
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const speaker = (agent) => (agent === "(user)" ? "you" : agent);
export const agentName = (agent) => element("span.agent", speaker(agent));
export const statusTag = (status) => element(`span.tag.${status}`, status === "moved" ? "renamed" : status);
export const act = (action, query) => async () => toast((await api(action, query)).message);

export function scrollable(text, label) {
  return Object.assign(element("pre", text), { tabIndex: 0, role: "group", ariaLabel: label });
}

// For the keyboard's sake, when what had the focus is about to go.
export function moveFocusTo(node) {
  node.tabIndex = -1;
  node.focus();
}

// `about` completes the name for a screen reader, where a list has many buttons with one label.
export function button(label, action, { style = "", about = "" } = {}) {
  const made = element(style ? `button.${style}` : "button", label);
  if (about) made.ariaLabel = `${label} ${about}`;
  made.addEventListener("click", async (event) => {
    event.preventDefault();
    // Not `disabled`, which would drop the keyboard's focus. The second click of a double click is ignored, since
    // another row's button may have moved under the pointer.
    if (made.ariaDisabled === "true" || event.detail > 1) return;
    made.ariaDisabled = "true";
    try {
      await action();
    } catch (error) {
      toast(error.message, { failed: true });
    }
    made.ariaDisabled = null;
    dispatchEvent(new Event("acted"));
  });
  return made;
}

let toastTimer;
export function toast(message, { failed = false, action } = {}) {
  const box = $("#toast");
  const close = () => box.replaceChildren();
  box.className = failed ? "failed" : "";
  box.replaceChildren(...[element("span", message), action, button("Dismiss", close)].filter(Boolean));
  clearTimeout(toastTimer);
  // A long message says that something is not as the user may expect, so it stays until they dismiss it.
  if (!failed && message.length < 120) toastTimer = setTimeout(() => box.matches(":hover, :focus-within") || close(), action ? 15000 : 6000);
}

// Resolves to "yes" for the button with `label`, to "other" for the one labelled `other`, or else to false.
// `more` is an element to show below the text.
export function confirmed(title, text, label, { other = "", more = false } = {}) {
  const dialog = $("dialog");
  setText($("h2", dialog), title);
  setText($("p", dialog), text);
  $("#dialog-more").replaceChildren(more || "");
  setText($(".primary", dialog), label);
  setText($("[value=other]", dialog), other);
  $("[value=other]", dialog).hidden = !other;
  dialog.returnValue = "";
  dialog.onclick = (event) => event.target.value && dialog.close(event.target.value);
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(["yes", "other"].includes(dialog.returnValue) && dialog.returnValue)));
}

// Brings a list in line with `items`. A row is made once and then only updated, so that focus, selected text and
// open diffs survive. `make(item)` returns the row, which may have an `update(item)` method.
export function showList(list, items, keyOf, make) {
  const rows = (list.rowsByKey ??= new Map());
  const wanted = new Set(items.map(keyOf));
  for (const [key, row] of rows) {
    if (wanted.has(key)) continue;
    if (row.contains(document.activeElement)) {
      // A row, and never its button, so that pressing a key twice does not act on the next one.
      const all = [...list.children];
      const stays = (one) => wanted.has(one.key);
      const near = all.slice(all.indexOf(row)).find(stays) ?? all.findLast(stays);
      moveFocusTo(near ?? list.parentElement.closest("li") ?? $("#name"));
    }
    row.remove();
    rows.delete(key);
  }
  let next = list.firstChild;
  for (const item of items) {
    const key = keyOf(item);
    if (!rows.has(key)) rows.set(key, Object.assign(make(item), { key }));
    const row = rows.get(key);
    row.update?.(item);
    if (row === next) next = next.nextSibling;
    else list.insertBefore(row, next);
  }
  list.hidden = !items.length;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
