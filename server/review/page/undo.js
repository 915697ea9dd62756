// Undo, and the dialogs on its way. A `selection` is {id} for one change, or {agent, since} for many.

import { api, button, confirmed, counted, element, statusTag, toast } from "./common.js";

function listOf(files) {
  const standing = files.filter((file) => !file.undone);
  const list = element("ul.listing");
  for (const file of standing) list.append(element("li", statusTag(file.status), element("span.code", file.name)));
  Object.assign(list, { tabIndex: 0, ariaLabel: "The files concerned" });
  return standing.length > 0 && element("div", element("strong", `This concerns ${counted(standing.length, "path")}:`), list);
}

// Resolves to the options that settle the conflict, or to false. If more work comes meanwhile, it asks again.
async function wayPast({ conflict, hasRest, canOverwrite, files }, query) {
  const ways = [hasRest && ["Undo only the rest", "rest"], canOverwrite && ["Restore anyway", "overwrite"]].filter(Boolean);
  if (!ways.length) throw new Error(conflict);
  const answer = await confirmed("Later work is in the way", conflict, ways[0][0], { other: ways[1]?.[0], more: listOf(files) });
  if (!answer) return false;
  const now = await api("undo", { ...query, dry_run: true });
  if (now.conflict && now.conflict !== conflict) return wayPast({ ...now, files }, query);
  return { [ways[answer === "yes" ? 0 : 1][1]]: true };
}

// `reverse` labels the button that takes this undo back.
export async function undo(selection, { title, reverse = "Redo" } = {}) {
  const plan = await api("undo", { ...selection, dry_run: true });
  let query = { ...selection, listing: plan.listing };
  if (plan.conflict) {
    const way = await wayPast(plan, query);
    if (!way) return;
    query = { ...query, ...way };
  } else if (!selection.id) {
    // One change is taken back at once, since that can itself be undone. For many, say first what will happen.
    if (!(await confirmed(title, plan.message, "Undo", { more: listOf(plan.files) }))) return;
  }
  let reply = await api("undo", query);
  if (reply.conflict) throw new Error(`${reply.conflict}\nPress Undo again to choose a way on.`);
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
  async function takeBack() {
    for (const id of ids) await undo({ id }, { reverse: opposite(reverse) });
  }
  toast(reply.conflict ?? reply.message, { failed: Boolean(reply.conflict), action: ids.length > 0 && button(reverse, takeBack) });
}

export const opposite = (label) => (label === "Undo" ? "Redo" : "Undo");
