// One action of the timeline: what it was, why it was decided so, its records, its receipt and its undo.

import { get, post } from "../api.js";
import { button, dialog, facts, notice, toast } from "../components.js";
import { fill, h, verbatim } from "../dom.js";
import { moment, plural, shortId } from "../format.js";
import { icon } from "../icons.js";
import { files } from "../inbox/files.js";
import { ITEM } from "../inbox/shapes.js";
import { summary } from "../inbox/summary.js";
import { bind } from "../keyboard.js";
import { live } from "../live.js";
import { anything, flag, list, maybe, normalise, number, record, text, word } from "../normalise.js";
import { panel } from "../panel.js";
import { sign, signersOf } from "../passkeys.js";
import { ENTRY } from "./activity-entry.js";

const STEP = { index: number, time: number, kind: text, fields: record(anything), note: text };
const DETAIL = { entry: ENTRY, workspace: text, steps: list(STEP), omitted: number, can_undo: flag, undone_by: maybe(text) };
const RECEIPT = { record: text, index: number, proof: list(text), checkpoint: text };
const UNDONE = { state: word(["undone", "requested"]) };
const CONFLICTS = { conflicts: maybe(list({ path: text, problem: text })) };
const KINDS = new Map([["decision", "Decided"], ["outcome", "Outcome"], ["vote", "Voted"], ["approval", "Approved"], ["rejection", "Rejected"], ["withdrawal", "Withdrawn"]]);

async function download(id) {
  const receipt = await get(`/v1/actions/${id}/receipt`, RECEIPT);
  const link = h("a", { download: `receipt-${shortId(id)}.json` });
  link.href = URL.createObjectURL(new Blob([`${JSON.stringify(receipt, null, 2)}\n`], { type: "application/json" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Each conflict that the person accepts is left out of the next try, which can meet more. */
async function undo({ entry, item }, me, signal) {
  const [except, ballot] = [[], item.undo_ballot];
  let conflicts = null;
  const owners = ballot?.needs && me.operator ? await signersOf(ballot, signal) : [];
  const signer = h("select", owners.map((owner) => h("option", { value: owner }, owner)));
  /** A node takes an undo as it takes an approval. */
  async function yes() {
    if (!ballot) return {};
    const { subject } = except.length ? await post(`/v1/inbox/${entry.id}/subject`, { shown: ballot.subject, except }, { subject: text }) : ballot;
    return { subject, assertion: ballot.needs ? await sign(entry.id, subject, signer.value, signal) : undefined };
  }
  async function run() {
    try {
      const { state } = await post(`/v1/actions/${entry.id}/undo`, { except, ...(await yes()) }, UNDONE);
      if (state === "undone") toast(except.length ? "Undone in part" : "Undone");
      else if (state === "requested" && item.node) toast(`Not undone yet: it waits for ${item.node}, or for more approvers`, "wait");
      else toast(state === "requested" ? "The agent has been asked to undo it" : "The answer is unknown: see the records", "wait");
      conflicts = null;
    } catch (error) {
      const found = error.body && normalise(error.body, CONFLICTS).conflicts;
      if (!found?.length) throw error;
      conflicts = found;
    }
  }
  const changed = entry.created + entry.modified + entry.deleted;
  const what = item.has_files || ballot ? `Its changes${changed ? ` to ${plural(changed, "file")}` : ""} are taken back. You can undo the undo.` : "The agent is asked to run the tool's compensation.";
  const body = [h("pre.code.capped", { tabindex: 0 }, verbatim(entry.command)), h("p", what), item.sent.length > 0 && notice("wait", "What was sent stays sent", item.sent.join(", "))];
  if (owners.length) body.push(h("label.field", "With the passkey of", signer));
  let goesOn = await dialog({ title: "Undo this action?", body, confirm: ballot?.needs ? "Undo with passkey" : "Undo", run });
  while (goesOn && conflicts) {
    except.push(...conflicts.map(({ path }) => path));
    const hasRest = except.length < changed;
    const explanation = [
      h("p", "Undoing would overwrite work that was done since."),
      h("ul.capped", { tabindex: 0 }, conflicts.map(({ path, problem }) => h("li", h("code", path), " ", h("span.muted", problem)))),
      h("p", hasRest ? `You can leave ${except.length === 1 ? "this path as it is" : "these paths as they are"} and undo the rest.` : "If a later action did that work, undo that one first."),
    ];
    goesOn = await dialog({ title: "Nothing was undone", body: explanation, confirm: hasRest && "Undo the rest", run });
  }
}

function step({ index, time, kind, fields, note }, opened) {
  const said = [fields.verdict, fields.outcome, fields.step, fields.exit_code && `exit status ${fields.exit_code}`, fields.by && `by ${fields.by}`];
  const node = h("details", { open: opened.has(index), ontoggle: () => opened[node.open ? "add" : "delete"](index) },
    h("summary", { "data-key": index }, h("strong", KINDS.get(kind) ?? kind), h("span.grow", said.filter(Boolean).join(", ")), h("span.muted.small", `${moment(time)} · record ${index}`)),
    h("pre.code", verbatim(JSON.stringify(fields, null, 2))));
  return h("li", node, note && h("p.muted.small", note));
}

export function showAction(root, id, { signal, me, link }) {
  const [opened, body, buttons] = [new Set(), h("div.stack.action-body"), h("div.row")];
  let [tree, treeState] = [null, null];

  function render(data) {
    const { entry, item, steps, omitted, workspace, can_undo: canUndo, undone_by: undoneBy } = data;
    if (treeState !== item.state) [tree, treeState] = [item.has_files ? files(entry.id, signal) : null, item.state];
    const [first, ...rest] = steps.map((each) => step(each, opened));
    const earlier = steps[0].fields.same_as ?? steps[0].fields.approval;
    const other = (target) => h("a.mono", { href: link(target) }, shortId(target));
    fill(buttons,
      button("Receipt", { icon: "download", onclick: () => download(entry.id).catch((error) => toast(error.message, "bad")) }),
      canUndo && me.role !== "auditor" && button("Undo", { icon: "undo", kind: "undo", disabled: live.ok === false, onclick: () => undo(data, me, signal).then(refresh) }),
      item.pending && h("a.button.primary", { href: `#/inbox/${entry.id}` }, "Open in the inbox"));
    return [
      h("div.stack.summary", summary(item, null, null)),
      tree?.node,
      facts([
        ["Workspace", h("code", workspace)],
        !item.reasons.length && entry.rules.length > 0 && ["Rules", h("span.mono", entry.rules.join(", "))],
        earlier && ["Question", other(earlier)],
        undoneBy && ["Undone by", other(undoneBy)],
      ]),
      h("section.records", h("h3", "Records"), h("ol.steps", first, omitted > 0 && h("li.muted", `${plural(omitted, "record")} left out`), rest)),
    ];
  }

  async function load() {
    const name = encodeURIComponent(id);
    const [detail, item] = await Promise.all([get(`/v1/actions/${name}/records`, DETAIL, { signal }), get(`/v1/inbox/${name}`, ITEM, { signal })]);
    return { ...detail, item };
  }

  const refresh = panel(signal, body, { load, render });
  live.watch(signal, (ok) => buttons.querySelector(".undo")?.toggleAttribute("disabled", ok === false));
  const back = h("a.button.quiet", { href: link(null) }, icon("back"), "Timeline");
  bind(signal, [
    { key: "n", label: "Next file", repeats: true, run: () => tree?.move(1) },
    { key: "p", label: "Previous file", repeats: true, run: () => tree?.move(-1) },
  ]);
  fill(root, h("div.action-bar", back, h("span.grow"), buttons), body);
}
