// Amounts as the gateway wrote them. The browser does no sums.

import { h } from "../dom.js";

export const amount = (value, currency) => h("span.sum", value, " ", h("span.muted.small", currency));

const ITEMS = { fee: "Fee", metered: "Metered use", tokens: "Model tokens" };
const FATES = {
  quoted: "only if it passes",
  escrowed: "in escrow until it lands, and refunded if it does not",
  paid: "paid",
  refunded: "refunded",
  unknown: "in a state that this page does not know",
};

/** A run's quote, or what has come of it. */
export function cost({ state, currency, vendor, most, charged, items }) {
  const [isPaid, isFixed] = [state === "paid", items.length === 1];
  const item = (each) =>
    h("li", h("span.muted", ITEMS[each.name] ?? each.name, !isPaid && each.name !== "fee" && ", at most"), amount(each.amount, currency));
  return [
    h("p", !isPaid && !isFixed && "Up to ", h("strong", amount(isPaid ? charged : most, currency)), " for ", h("bdi", vendor), `, ${FATES[state]}.`),
    !isFixed && h("ul.quote", items.map(item)),
  ];
}
