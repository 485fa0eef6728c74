// The fleet: every node with its health, and one node with its certificate, ledger, skills and orders.

import { get, post } from "../api.js";
import { badge, button, dialog, empty, facts, header, notice, prose, stateBadge, toast, when } from "../components.js";
import { fill, h } from "../dom.js";
import { count, plural, shortId } from "../format.js";
import { icon } from "../icons.js";
import { isWaiting } from "../inbox/shapes.js";
import { list, maybe, number, record, state, text, word } from "../normalise.js";
import { panel } from "../panel.js";

const HEALTH = {
  online: ["Online", "good", "check"],
  offline: ["Offline", "wait", "clock"],
  lapsed: ["Lapsed", "bad", "warning"],
  invited: ["Invited", "plain", "user"],
  revoked: ["Revoked", "plain", "close"],
  unknown: ["Unknown", "bad", "warning"],
};
const WITNESS = { none: "Not seen yet", agrees: "Agrees", disagrees: "Disagrees", unknown: "Unknown" };
const NODE = { name: text, state: word(Object.keys(HEALTH)), labels: record(text), seen: maybe(number), expires: number };
const LINES = list({ ...NODE, skills: list(text), witness: word(Object.keys(WITNESS)) });
const VIEW = {
  node: { ...NODE, ledger_key: maybe(text), profile: maybe({ workspace: text, isolation: text, skills: record(text) }) },
  witness: maybe({ records: number, time: number, problem: text, hint: text }),
  orders: list({ line: { id: text, state, agent: text, time: number, headline: text }, progress: maybe(text) }),
};
const [AT_ONCE, MOST_CHIPS] = [100, 4];
// A node comes and goes without a record, so even a sign of life leads to another look, but not a hasty one.
const EVERY_MS = 3000;

const isTroubled = (node) => node.state !== "revoked" && (!["online", "invited"].includes(node.state) || !["none", "agrees"].includes(node.witness));
const SHOWN = new Map([["all", ["All", () => true]], ["online", ["Online", (node) => node.state === "online"]], ["troubled", ["Need attention", isTroubled]]]);
const labelsOf = (node) => Object.entries(node.labels).map(([key, value]) => `${key}=${value}`);
const rank = (node) => (node.state === "revoked" ? 3 : node.witness === "disagrees" ? 0 : isTroubled(node) ? 1 : 2);
const card = (title, ...body) => h("section.card", { "aria-label": title }, h("div.card-head", h("h2", title)), body);
const health = (node) => h("div.row", badge(...HEALTH[node.state]), node.state !== "online" && node.seen !== null && h("span.muted.small", "seen ", when(node.seen)));
const ending = ({ state, expires }) => (state === "revoked" ? "None" : [state === "invited" && "Invitation ", expires < Date.now() ? "ended " : "ends ", when(expires)]);

function chips(words, most = Infinity) {
  const rest = words.length - most;
  return h("div.chips", words.slice(0, most).map((each) => h("code.clip", each)), rest > 0 && h("span.muted.small", `+${count(rest)}`));
}

/** A label must match whole, or `zone=1` would also find `zone=10`. */
function matches(node, words) {
  const labels = labelsOf(node).map((label) => label.toLowerCase());
  const names = [node.name, ...labels, ...node.skills].join(" ").toLowerCase();
  return words.every((each) => (/=./.test(each) ? labels.includes(each) : names.includes(each)));
}

function row(node) {
  return h("tr",
    h("td", h("a.mono", { href: `#/nodes/${encodeURIComponent(node.name)}`, "data-key": node.name }, node.name)),
    h("td", health(node)),
    h("td.wide", chips(labelsOf(node), MOST_CHIPS)),
    h("td.wide.muted", node.skills.length ? count(node.skills.length) : "None"),
    h("td.wide.muted", ending(node)),
    h("td", node.witness === "disagrees" ? badge(WITNESS.disagrees, "bad", "warning") : h("span.muted", WITNESS[node.witness])));
}

function showFleet(root, page, signal) {
  let [nodes, most] = [[], AT_ONCE];
  let shown = SHOWN.has(page.query.get("show")) ? page.query.get("show") : "all";
  const search = h("input.grow", { type: "search", "aria-label": "Search nodes", placeholder: "Name, label or skill", value: page.query.get("q") ?? "", oninput: () => narrow(shown) });
  const body = h("div.stack");

  function narrow(which) {
    [shown, most] = [which, AT_ONCE];
    page.replace([], { q: search.value, show: shown });
    redraw(document.activeElement.dataset.key);
  }

  function redraw(key) {
    fill(body, render());
    if (key) body.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
  }

  function render() {
    search.hidden = nodes.length === 0;
    if (!nodes.length) return h("div.card", empty("node", "No nodes yet", prose("Start the gateway with `--node-port`. Then `interlock node invite NAME` prints what to run on the other machine.")));
    const words = search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
    const sought = nodes.filter((node) => matches(node, words));
    const found = sought.filter(SHOWN.get(shown)[1]);
    const choice = ([name, [label, test]]) => button(`${label} ${count(sought.filter(test).length)}`, { kind: name === shown ? "" : "quiet", "aria-pressed": String(name === shown), "data-key": `show ${name}`, onclick: () => narrow(name) });
    function more() {
      most += AT_ONCE;
      redraw(found[most - AT_ONCE].name);
    }
    const head = h("tr", h("th", "Node"), h("th", "Health"), ["Labels", "Skills", "Certificate"].map((name) => h("th.wide", name)), h("th", "Ledger"));
    return [
      h("div.row", [...SHOWN].map(choice)),
      h("div.card", found.length ? h("table.table", h("thead", head), h("tbody", found.slice(0, most).map(row))) : empty("search", "No node matches", "Try fewer words.")),
      found.length > most && h("div.row", button("Show more", { onclick: more }), h("span.muted.small", `${count(most)} of ${count(found.length)}`)),
    ];
  }

  panel(signal, body, {
    load: () => get("/v1/fleet", LINES, { signal }),
    render(lines) {
      nodes = lines.toSorted((one, other) => rank(one) - rank(other));
      return render();
    },
    every: EVERY_MS,
  });
  fill(root, h("div.page.nodes", header("Nodes", "Machines that take work from this gateway, and judge it again."), h("div.row", search), body));
}

function order({ line, progress }, node) {
  const open = { queued: badge("Queued", "wait", "clock"), sent: node.state === "online" ? badge("Running", "plain", "play") : badge("Outcome unknown", "bad", "warning") }[progress];
  const href = `#/${isWaiting(line) ? "inbox" : "activity"}/${encodeURIComponent(line.id)}`;
  return h("li.row", h("a.mono.clip.grow", { href, "data-key": line.id }, line.headline.replace(`(on ${node.name}) `, "")), h("span.muted.small.wide", line.agent, " · ", when(line.time)), open ?? stateBadge(line.state));
}

function showNode(root, name, { me }, signal) {
  async function revoke() {
    const body = h("p", "Its connection ends, and it takes no more work. To come back it needs a new invitation.");
    const run = () => post(`/v1/nodes/${encodeURIComponent(name)}/revoke`, {}, {});
    if (await dialog({ title: `Revoke ${name}?`, body, confirm: "Revoke", danger: true, run })) toast("The node is revoked.");
    refresh();
  }

  function render({ node, witness, orders }) {
    const { profile } = node;
    const skills = Object.entries(profile?.skills ?? {});
    return [
      header(node.name, null, me.role === "admin" && node.state !== "revoked" && button("Revoke…", { "data-key": "revoke", onclick: revoke })),
      witness?.problem && notice("bad", "The ledgers disagree, so it gets no work", `${witness.problem[0].toUpperCase()}${witness.problem.slice(1)}. ${witness.hint}`),
      facts([
        ["Health", health(node)],
        ["Labels", labelsOf(node).length ? chips(labelsOf(node)) : "None"],
        ["Certificate", ending(node)],
        ["Ledger", witness ? [`${plural(witness.records, "record")} witnessed `, witness.time > 0 && when(witness.time)] : WITNESS.none],
        node.ledger_key && ["Enrolled key", h("code", node.ledger_key)],
        profile && ["Workspace", h("code", profile.workspace)],
        profile && ["Isolation", profile.isolation],
      ]),
      card("Recent orders", orders.length ? h("ul.lines", orders.map((each) => order(each, node))) : h("p.nothing", prose(`None yet. Try \`interlock run --on ${node.name} -- true\`.`))),
      card("Skills", skills.length ? h("ul.lines", skills.map(([skill, hash]) => h("li.row", h("span.mono.clip.grow", skill), h("code.muted", shortId(hash))))) : h("p.nothing", "It has reported none.")),
    ];
  }

  const body = h("div.stack");
  const refresh = panel(signal, body, { load: () => get(`/v1/fleet/${encodeURIComponent(name)}`, VIEW, { signal }), render });
  fill(root, h("div.page.nodes", h("div.row", h("a.button.quiet", { href: "#/nodes" }, icon("back"), "Nodes")), body));
}

export function mount(root, page) {
  let view = null;
  function route() {
    view?.abort();
    view = new AbortController();
    const signal = AbortSignal.any([page.signal, view.signal]);
    if (page.path.length) showNode(root, page.path[0], page, signal);
    else showFleet(root, page, signal);
  }
  page.onRoute(route);
  page.keys([{ key: "/", label: "Search", run: () => root.querySelector("input")?.focus() }]);
  route();
}
