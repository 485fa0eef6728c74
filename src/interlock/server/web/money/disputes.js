// Disputes, and an arbiter's vote by passkey.

import { linkTo } from "../address.js";
import { get, post } from "../api.js";
import { badge, button, dialog, facts, prose, toast, when } from "../components.js";
import { h } from "../dom.js";
import { shortId } from "../format.js";
import { KEYS } from "../inbox/shapes.js";
import { decimal, list, maybe, number, text, word } from "../normalise.js";
import { assertion, CHALLENGE } from "../passkeys.js";
import { amount } from "./amount.js";

const STATES = {
  open: ["Open", "wait", "clock"],
  upheld: ["Upheld", "plain"],
  rejected: ["Rejected", "plain"],
  lapsed: ["Lapsed", "plain"],
  unknown: ["Unknown", "bad", "warning"],
};
const MOST = { open: 1000, ended: 50 };
const VERBS = { upheld: "Uphold", rejected: "Reject" };
const DISPUTE = {
  id: text,
  action: text,
  payer: text,
  vendor: text,
  currency: text,
  holdback: decimal,
  bond: decimal,
  reason: maybe(text),
  opened: number,
  lapses: number,
  state: word(Object.keys(STATES)),
  quorum: number,
  votes: { upheld: list(text), rejected: list(text) },
  waiting_for: list(text),
};

/** `voters` are the arbiters as whom this person could vote. The operator can use anyone's passkey. */
export async function loadDisputes(me, signal) {
  const pages = Object.entries(MOST).map(([state, limit]) => get("/v1/disputes", { disputes: list(DISPUTE) }, { query: { state, limit }, signal }));
  const all = (await Promise.all(pages)).flatMap((page) => page.disputes);
  let names = me.role === "auditor" ? [] : [me.name];
  if (me.operator && all.some((each) => each.state === "open")) {
    const keys = await get("/v1/keys", KEYS, { signal });
    names = keys.filter((key) => key.kind === "passkey" && !key.revoked).map((key) => key.owner);
  }
  const isMine = (name) => names.some((mine) => mine.toLowerCase() === name.toLowerCase());
  return all.map((each) => ({ ...each, voters: each.waiting_for.filter(isMine) }));
}

async function vote(each, outcome, { me, signal }) {
  const [path, sum] = [`/v1/disputes/${encodeURIComponent(each.id)}`, (value) => amount(value, each.currency)];
  const voter = h("select", each.voters.map((name) => h("option", { value: name }, name)));
  const winner = h("strong", h("bdi", outcome === "upheld" ? each.payer : each.vendor));
  const body = [
    h("p", `With ${each.quorum} such votes, `, winner, " gets the holdback of ", sum(each.holdback), " and the bond of ", sum(each.bond), ". A vote is final."),
    me.operator && h("label.field", "Vote as", voter),
  ];
  async function run() {
    const challenge = await post(`${path}/challenge`, { outcome, approver: me.operator ? voter.value : undefined }, CHALLENGE);
    await post(`${path}/votes`, { outcome, passkey: await assertion(challenge, signal) }, {});
  }
  const title = `${VERBS[outcome]} the dispute over ${shortId(each.action)}?`;
  if (await dialog({ title, body, confirm: `${VERBS[outcome]} with passkey`, run })) toast("Your vote is counted.");
}

export function dispute(each, page) {
  const isOpen = each.state === "open";
  const tally = (outcome) =>
    h("div.row.votes", h("strong", `${each.votes[outcome].length} of ${each.quorum}`), each.votes[outcome].map((name) => badge(name, "good", "check")));
  const choice = (outcome) =>
    button(`${VERBS[outcome]}…`, { "data-key": `${each.id} ${outcome}`, onclick: () => vote(each, outcome, page) });
  const title = h("p.grow", h("strong", h("bdi", each.payer)), " against ", h("strong", h("bdi", each.vendor)), " over ", h("a.mono", { href: linkTo("activity", each.action) }, shortId(each.action)));
  return h("li.stack",
    h("div.row", title, badge(...STATES[each.state])),
    facts([
      // Not as prose: these are the payer's words.
      each.reason && ["Reason", h("bdi", each.reason)],
      ["At stake", [amount(each.holdback, each.currency), " held back, and a bond of ", amount(each.bond, each.currency)]],
      isOpen ? ["Lapses", when(each.lapses)] : ["Opened", when(each.opened)],
      (isOpen || each.votes.upheld.length > 0) && ["To uphold", tally("upheld")],
      (isOpen || each.votes.rejected.length > 0) && ["To reject", tally("rejected")],
      isOpen && ["Yet to vote", h("div.row.votes", each.waiting_for.map((name) => badge(name, "plain", "clock")))],
    ]),
    isOpen && each.voters.length > 0 && h("div.row", Object.keys(VERBS).map(choice)),
    isOpen && each.voters.length === 0 && page.me.operator && h("p.muted.small", prose("An arbiter needs a passkey to vote here. `interlock key invite NAME` enrols one.")));
}
