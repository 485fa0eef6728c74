// The parts that pages are made of.

import { fill, h } from "./dom.js";
import { moment, relative } from "./format.js";
import { icon } from "./icons.js";
import { live } from "./live.js";

const TOAST_MS = 5000;
const CHECK_MS = 100;
const STATES = {
  denied: ["Denied", "bad"],
  asked: ["Asked", "wait"],
  approved: ["Approved", "good"],
  used: ["Approval used", "plain"],
  repeated: ["Repeated", "plain"],
  allowed: ["Allowed", "good"],
  queued: ["Queued", "plain"],
  running: ["Running", "plain"],
  "outcome-unknown": ["Outcome unknown", "wait"],
  held: ["Held", "wait"],
  rejected: ["Rejected", "bad"],
  withdrawn: ["Withdrawn", "plain"],
  expired: ["Expired", "plain"],
  previewed: ["Previewed", "plain"],
  failed: ["Failed", "bad"],
  committed: ["Landed", "good"],
  "partly-undone": ["Partly undone", "plain"],
  undone: ["Undone", "plain"],
};
const VERDICTS = { allow: ["Allow", "good"], ask: ["Ask", "wait"], deny: ["Deny", "bad"] };
const UNKNOWN = ["Blocked: unknown", "bad", "warning"];
const SIGNS = { good: "check", wait: "warning", bad: "warning", plain: "info" };

export function button(label, { kind = "", icon: name, key, ...attributes } = {}) {
  const hint = key && h("kbd", { "aria-hidden": true }, key);
  return h(
    "button.button",
    { type: "button", class: kind, ...attributes },
    name && icon(name),
    label && h("span", label),
    hint,
  );
}

export const badge = (label, tone = "plain", name = null) =>
  h("span.badge", { class: tone }, name && icon(name), label);
export const stateBadge = (state) => badge(...(STATES[state] ?? UNKNOWN));
export const verdictBadge = (verdict) => badge(...(VERDICTS[verdict] ?? UNKNOWN));

export const header = (title, subtitle, ...actions) =>
  h("div.header", h("div.grow", h("h1", title), subtitle && h("p.muted", subtitle)), actions);

export const empty = (name, title, text, ...actions) =>
  h("div.empty", h("div.emblem", icon(name)), h("h2", title), text && h("p", text), actions);

export const loading = (label = "Loading") =>
  h("div.loading", { role: "status" }, h("span.sr-only", label), h("i"), h("i"), h("i"));

/** The gateway's messages put commands between backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export function notice(tone, title, text, ...actions) {
  const words = h("div.grow", h("strong", title), text && h("p", typeof text === "string" ? prose(text) : text));
  return h("div.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, icon(SIGNS[tone]), words, actions);
}

export function failure(error, retry, label = "Try again") {
  const title = error.message.replace(/^\p{Ll}+ /u, (first) => first[0].toUpperCase() + first.slice(1));
  return notice("bad", prose(title), error.hint, retry && button(label, { onclick: () => retry() }));
}

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter(Boolean).map(([label, value]) => [h("dt", label), h("dd", value)]),
  );

export const when = (ms) =>
  h("time", { datetime: new Date(ms).toISOString(), title: moment(ms), "data-ms": ms }, relative(ms));

setInterval(() => {
  for (const node of document.querySelectorAll("time[data-ms]")) fill(node, relative(Number(node.dataset.ms)));
}, 10_000);

export function toast(text, tone = "good") {
  const node = h("div.toast", { class: tone }, icon(SIGNS[tone]), h("span.clip", text));
  fill(document.querySelector(".toasts"), node);
  setTimeout(() => node.remove(), TOAST_MS);
}

/**
 * Resolves to whether `run` has succeeded. Its errors show in the dialog. Without `confirm`, it only informs.
 * It can be confirmed only while the connection stands and `ready()` holds.
 */
export function dialog({ title, body, confirm, danger = false, ready = () => true, run }) {
  const problem = h("div");
  const yes = button(confirm, { kind: danger ? "danger" : "primary", type: "submit", hidden: !confirm });
  const no = button(confirm ? "Cancel" : "Close", { onclick: () => node.close() });
  let isBusy = false;
  const check = () => (yes.disabled = isBusy || !live.ok || !ready());
  async function onsubmit(event) {
    event.preventDefault();
    if (check()) return;
    isBusy = yes.disabled = true;
    try {
      await run?.();
      node.close("done");
    } catch (error) {
      fill(problem, failure(error));
    }
    isBusy = false;
  }
  const form = h("form.stack", { onsubmit }, h("h2", title), body, problem, h("div.row.end", no, yes));
  const node = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  const [checking, open] = [setInterval(check, CHECK_MS), new AbortController()];
  addEventListener("hashchange", () => node.close(), { signal: open.signal });
  check();
  node.showModal();
  return new Promise((resolve) => {
    node.addEventListener("close", () => {
      clearInterval(checking);
      open.abort();
      node.remove();
      resolve(node.returnValue === "done");
    });
  });
}
