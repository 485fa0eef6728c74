// What priced runs have cost and earned, what is in escrow, and the disputes.

import { linkTo } from "../address.js";
import { get } from "../api.js";
import { empty, header, notice, prose, when } from "../components.js";
import { fill, h } from "../dom.js";
import { count, plural, shortId } from "../format.js";
import { amount } from "../money/amount.js";
import { dispute, loadDisputes } from "../money/disputes.js";
import { decimal, list, maybe, number, text } from "../normalise.js";
import { panel } from "../panel.js";

const top = (shape) => ({ lines: list({ ...shape, currency: text }), more: number });
const FIGURES = {
  behind: number,
  totals: list({ currency: text, runs: number, spent: decimal, escrow: decimal, held_back: decimal }),
  agents: top({ name: text, runs: number, spent: decimal, balance: decimal }),
  skills: top({ name: text, runs: number, spent: decimal }),
  earnings: top({ name: text, earned: decimal, balance: decimal }),
  escrows: top({ action: text, payer: text, skill: text, amount: decimal, expires: maybe(number) }),
};

const card = (title, ...body) => h("section.card", { "aria-label": title }, h("div.card-head", h("h2", title)), body);
const sum = (field) => (line) => amount(line[field], line.currency);
const name = (line) => h("bdi", line.name);
const runs = (line) => count(line.runs);
const skill = (tool) => h("a.mono", { href: linkTo("skills", ...tool.split("/")) }, tool);

/** Each column is `[heading, cell(line), classes]`. */
function table(title, { lines, more }, columns, none) {
  if (lines.length === 0) return card(title, h("p.nothing", prose(none)));
  const head = h("tr", columns.map(([heading, , classes]) => h("th", { class: classes }, heading)));
  const row = (line) => h("tr", columns.map(([, cell, classes]) => h("td", { class: classes }, cell(line))));
  return card(title, h("table.table", h("thead", head), h("tbody", lines.map(row))), more > 0 && h("p.more", `And ${count(more)} more.`));
}

function totals(each) {
  const figure = (label, value) => h("div", h("dt", label), h("dd", value));
  return h("section.card", { "aria-label": `Totals in ${each.currency}` },
    h("dl.figures",
      figure("Spent", sum("spent")(each)),
      figure("Paid runs", runs(each)),
      figure("In escrow", sum("escrow")(each)),
      figure("Held back", sum("held_back")(each))));
}

function figures(all) {
  if (all.totals.length === 0)
    return h("div.card", empty("money", "No money has moved yet", prose("An agent pays for a priced skill from its own account. `interlock money deposit AGENT AMOUNT` funds that.")));
  const spent = [["Runs", runs, "numeric"], ["Spent", sum("spent"), "numeric"]];
  const balance = ["Balance", sum("balance"), "numeric"];
  return [
    all.behind > 0 && notice("wait", "Spend and earnings are incomplete", `They leave out the newest ${plural(all.behind, "record")}, and are catching up.`),
    all.totals.map(totals),
    h("div.pair",
      table("Spend by agent", all.agents, [["Agent", name], ...spent, balance], "No agent has an account."),
      table("Spend by skill", all.skills, [["Pathway", (line) => skill(line.name)], ...spent], "No run has been paid for.")),
    h("div.pair",
      table("Earnings", all.earnings, [["Account", name], ["Earned", sum("earned"), "numeric"], balance], "Nobody has been paid."),
      table("In escrow", all.escrows, [
        ["Run", (line) => [h("p", skill(line.skill)), h("p.muted.small", h("a.mono", { href: linkTo("activity", line.action) }, shortId(line.action)), line.expires !== null && [" expires ", when(line.expires)])]],
        ["Payer", (line) => h("bdi", line.payer)],
        ["Amount", sum("amount"), "numeric"],
      ], "No run awaits its payout or refund.")),
  ];
}

export function mount(root, page) {
  const { signal, me } = page;
  const [open, books, closed] = [h("div.stack"), h("div.stack"), h("div.stack")];
  const disputes = (title, all) => all.length > 0 && card(title, h("ul.entries", all.map((each) => dispute(each, page))));
  panel(signal, books, { load: () => get("/v1/money", FIGURES, { signal }), render: figures, unsettled: (all) => all.behind > 0 });
  panel(signal, open, {
    load: () => loadDisputes(me, signal),
    render(all) {
      fill(closed, disputes("Latest settled disputes", all.filter((each) => each.state !== "open")));
      return disputes("Open disputes", all.filter((each) => each.state === "open"));
    },
  });
  fill(root, h("div.page.money", { tabindex: 0 }, header("Money", "What priced runs have cost and earned."), open, books, closed));
}
