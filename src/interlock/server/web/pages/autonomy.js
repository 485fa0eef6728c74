// Where the questions come from, what could be promoted, the certificates in force, and the panels' members.

import { get, post } from "../api.js";
import { badge, button, dialog, empty, facts, header, notice, prose, toast, when } from "../components.js";
import { fill, h } from "../dom.js";
import { count, plural, shortId } from "../format.js";
import { flag, list, maybe, number, text, word } from "../normalise.js";
import { panel } from "../panel.js";

const LEVELS = {
  complete: ["Complete", "good", "check"],
  "known-interface": ["Known interface", "good", "check"],
  partial: ["Partial", "wait", "clock"],
  provisional: ["Provisional", "plain", "clock"],
  blocked: ["Blocked", "plain", "lock"],
  unknown: ["Unknown", "bad", "warning"],
};
const WHOSE = { agent: text, rule: text, scope: list(text) };
const SUGGESTIONS = {
  questions: number,
  saved: number,
  more: number,
  problem: maybe(text),
  sources: list({
    ...WHOSE,
    workspace: text,
    questions: number,
    approved: number,
    rejected: number,
    level: word(Object.keys(LEVELS)),
    promotable: flag,
    certificate: maybe(text),
    missing: list(text),
    unknowns: list(text),
    saved: number,
    wrongly_passed: number,
    digest: text,
  }),
};
const CERTIFICATES = list({ ...WHOSE, id: text, expires: number });
const MEMBERS = list({ name: text, model: text, agreed: number, overturned: number, overruled: number, benched: flag });
// Each look verifies the ledger.
const EVERY_MS = 5000;

const card = (title, ...body) => h("section.card", { "aria-label": title }, h("div.card-head", h("h2", title)), body);
const nothing = (words) => h("p.nothing", prose(words));
const keyOf = ({ agent, rule }) => JSON.stringify([agent, rule]);
const whose = ({ agent, rule }) => [h("strong", agent), " under ", h("code", rule)];
const scope = (lines) => h("ul.scope.mono", lines.map((line) => h("li", { class: line.startsWith("  ") ? "effect" : "form" }, line.trimStart())));
const table = (head, rows) => h("table.table", h("thead", h("tr", head)), h("tbody", rows));
const saving = ({ saved, questions }) => `It would have saved ${count(saved)} of ${plural(questions, "question")}.`;
const caution = ({ wrongly_passed: wrong }) =>
  wrong > 0 && notice("wait", `This scope also covers ${plural(wrong, "question")} that a person rejected`);

function entry(each, words, action, ...rest) {
  return h("li.stack", h("div.row", h("div.grow", h("p", whose(each)), h("p.muted.small", words)), action), rest, scope(each.scope));
}

function sourceRow(each, most) {
  const standing = each.certificate ? badge("Promoted", "good", "shield") : badge(...LEVELS[each.level]);
  return h("tr",
    h("td", h("p", whose(each)), h("p.muted.small.mono", each.workspace)),
    h("td", h("div.row", h("span.amount", count(each.questions)), h("span.share.wide", h("i", { style: { width: `${(100 * each.questions) / most}%` } })))),
    h("td.wide", count(each.approved)),
    h("td.wide", count(each.rejected)),
    h("td", standing, !each.certificate && each.missing.map((line) => h("p.muted.small", line))));
}

function memberRow({ name, model, agreed, overturned, overruled, benched }) {
  return h("tr",
    h("td", h("p.mono", name, " ", benched && badge("Benched", "bad", "warning")), h("p.muted.small", model)),
    [agreed, overturned, overruled].map((each) => h("td", count(each))));
}

export function mount(root, { signal, me }) {
  async function promote(each) {
    const { agent, rule, digest, unknowns } = each;
    const body = h("div.stack.autonomy",
      h("p", "Nobody will be asked about these actions, even one that is harmful in a way that its text does not show."),
      caution(each),
      scope(each.scope),
      unknowns.length > 0 && facts([["Unknown", unknowns.map((line) => h("p", line))]]));
    const run = () => post("/v1/autonomy/certificates", { agent, rule, digest }, {});
    if (await dialog({ title: `Let ${agent} pass ${rule}?`, body, confirm: "Promote", run })) toast("The agent is promoted.");
    refresh();
  }

  async function revoke({ id, agent, rule }) {
    const body = h("p", `From its next action, ${agent} is asked about ${rule} again.`);
    const run = () => post(`/v1/autonomy/certificates/${encodeURIComponent(id)}/revoke`, {}, {});
    if (await dialog({ title: "Revoke this certificate?", body, confirm: "Revoke", danger: true, run })) toast("The certificate is revoked.");
    refresh();
  }

  function renderSources({ sources, questions, saved, more, problem }) {
    if (problem) return notice("bad", "Nothing can be promoted", problem);
    if (!sources.length) return h("div.card", empty("shield", "No questions yet", "Once agents have asked, this shows which rules they could pass on their own."));
    const offer = (each) =>
      entry(each, saving(each), me.role === "admin" && button("Promote…", { kind: "primary", "data-key": keyOf(each), onclick: () => promote(each) }), caution(each));
    const ready = sources.filter((each) => each.promotable);
    const head = [h("th", "Agent and rule"), h("th", "Questions"), h("th.wide", "Approved"), h("th.wide", "Rejected"), h("th", "Standing")];
    return [
      card("Could be promoted", ready.length ? [h("ul.entries", ready.map(offer)), ready.length > 1 && h("p.more", `Together: ${count(saved)} of ${plural(questions, "question")}.`)] : nothing("Nothing now. Each standing below says what is missing.")),
      card("Where the questions come from", table(head, sources.map((each) => sourceRow(each, sources[0].questions))), more > 0 && h("p.more", prose(`And ${count(more)} more. \`interlock autonomy suggest --all\` lists them.`))),
    ];
  }

  function renderCertificates(all) {
    const line = (each) =>
      entry(each, [h("span.mono", shortId(each.id)), " ends ", when(each.expires)], me.role !== "auditor" && button("Revoke…", { "data-key": each.id, onclick: () => revoke(each) }));
    return all.length > 0 && card("Certificates in force", h("ul.entries", all.map(line)));
  }

  function renderMembers(all) {
    const head = ["Member", "People agreed", "Yes overturned", "No overruled"].map((name) => h("th", name));
    return all.length > 0 && card("Panel members", table(head, all.map(memberRow)));
  }

  // Apart, so that a certificate can be revoked while a large ledger is still being verified.
  const parts = [
    ["certificates", CERTIFICATES, renderCertificates],
    ["suggestions", SUGGESTIONS, renderSources],
    ["members", MEMBERS, renderMembers],
  ].map(([name, shape, render]) => {
    const node = h("div.stack");
    return { node, again: panel(signal, node, { load: () => get(`/v1/autonomy/${name}`, shape, { signal }), render, every: EVERY_MS }) };
  });
  const refresh = () => parts.forEach((part) => part.again());
  // An auditor has no button here, and still has to scroll by keyboard.
  fill(root, h("div.page.autonomy", { tabindex: 0 }, header("Autonomy", "What agents have earned the right to do without asking."), parts.map((part) => part.node)));
}
