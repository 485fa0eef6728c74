// An item's first screen: who wants what, why it was stopped, whether it can be undone, and what is lost.

import { linkTo } from "../address.js";
import { badge, button, facts, notice, prose, stateBadge, when } from "../components.js";
import { h, verbatim } from "../dom.js";
import { count, plural, shortId } from "../format.js";
import { cost } from "../money/amount.js";
import { isUnderstood, isWaiting } from "./shapes.js";

const UNDO = {
  yes: ["Can be undone", "good", "undo"],
  partly: ["Only in part", "wait", "warning"],
  no: ["Cannot be undone", "bad", "warning"],
  unknown: ["Not known", "wait", "warning"],
};
const RISKS = { high: ["High risk", "bad"], critical: ["Critical risk", "bad"], unknown: ["Unknown risk", "bad"] };
const FAILURES = { step: "A step failed", product: "A product is missing", check: "A check failed", unknown: "Failed" };
const NAMED = 4;
const LOSSES = /\.(destroy|delete|remove_history|rewrite_remote)$/;
// More than this would push the reasons off the first screen, so it goes below them.
const [SHORT_LINES, SHORT_CHARACTERS] = [8, 480];
const START = /^(?:[^\n]*\n){0,2}[^\n]*/;
const START_CHARACTERS = 200;

function wish(item) {
  const wants = isWaiting(item) ? " wants to " : " proposed to ";
  if (item.skill && item.kind !== "host") {
    const { name, hash } = item.skill;
    const link = h("a", { href: `${linkTo("skills", ...name.split("/"))}?${new URLSearchParams({ hash })}` }, h("code", name));
    if (item.kind !== "stage") return [wants, "run the pathway ", link];
    return [isWaiting(item) ? " wants to land the changes of " : " ran the pathway ", link];
  }
  if (item.kind === "stage") return isWaiting(item) ? [wants, "land a command's changes"] : " ran a command on a stage";
  if (item.kind === "host") return [wants, "reach ", h("code", item.host)];
  if (item.kind === "call")
    return [wants, "call ", h("code", item.tool), item.server && [" on ", h("code", item.server)]];
  return [wants, item.kind === "command" ? "run a command" : "do something unknown"];
}

function heading(item) {
  const context = [
    when(item.time),
    item.node && h("span", "on ", h("a", { href: `#/nodes/${encodeURIComponent(item.node)}` }, item.node)),
    item.user && h("span", "for ", item.user),
    item.task && h("span", "task ", shortId(item.task)),
    item.exit_code ? h("span", `exit status ${item.exit_code}`) : null,
    isWaiting(item) && item.ballot?.expires && h("span", "expires ", when(item.ballot.expires)),
    h("a", { href: `#/activity/${encodeURIComponent(item.id)}` }, shortId(item.id)),
  ];
  const risk = item.risk in RISKS && badge(...RISKS[item.risk]);
  const title = h("h2", h("bdi", item.agent), h("span.wish", wish(item)));
  return h(
    "div.title",
    title,
    h("div.row.standing", risk, stateBadge(isUnderstood(item) ? item.state : "unknown")),
    h("p.context", context),
  );
}

/** The first few texts, and the others a click away. `total` also counts those that the gateway did not send. */
function some(texts, total = texts.length, isOpenEnded = false) {
  const more = (rest) => (isOpenEnded ? "and more" : `and ${count(rest)} more`);
  const named = (part, last) => h("ul.named", part.map((each) => h("li.mono", each)), last);
  const unsent = (total > texts.length || isOpenEnded) && h("li.muted.small", more(total - texts.length), ", not listed");
  if (texts.length <= NAMED) return named(texts, unsent);
  return [
    named(texts.slice(0, NAMED)),
    h("details.rest", h("summary.muted.small", more(total - NAMED)), named(texts.slice(NAMED), unsent)),
  ];
}

const isLoss = (item, { kind }) => (item.counts === null ? LOSSES.test(kind) : kind === "git.remove_history");

function reason(item, { rule, reason: words, effects, more }) {
  // What the screen names elsewhere is left out.
  const isNamed = (each) =>
    isLoss(item, each) || each.kind === "tool.call" || (rule === "uncommitted-work" && item.counts?.lost > 0);
  const rest = effects.filter((each) => !isNamed(each)).map((each) => each.text);
  return h("div", h("p", prose(words), " ", h("span.rule", rule)), rest.length > 0 && some(rest, rest.length + more));
}

function loss(item, losses) {
  const { counts, reasons } = item;
  const gone = [
    ...new Set(reasons.flatMap(({ effects }) => effects.filter((each) => isLoss(item, each)).map((each) => each.text))),
  ];
  const more = reasons.some((each) => each.more > 0 && each.effects.every((effect) => isLoss(item, effect)));
  const others = gone.length > 0 && h("div.bad.toned", some(gone, gone.length, more));
  if (counts === null) return others;
  if (counts.lost === 0)
    return [
      others,
      h("p", "No uncommitted work.", counts.deleted > 0 && ` ${plural(counts.deleted, "path")} deleted.`),
    ];
  return [
    others,
    h("p.bad.toned", `Uncommitted work in ${plural(counts.lost, "file")}`),
    losses && some(losses.paths, counts.lost),
  ];
}

function progress({ demands, approved_by: done, needed, waiting_for: open, needs, lapses, others }, stage) {
  if (Object.keys(demands).length === 0) return null;
  const other = ({ by, excepted, remember }) =>
    h(
      "p.small",
      `${by} approved on other terms${excepted.length ? `, without ${excepted.join(", ")}` : ""}${remember ? ", for good" : ""}. Only votes on the same terms add up. `,
      stage && excepted.length > 0 && button("Leave out the same", { onclick: () => stage.leaveOut(excepted) }),
    );
  return [
    h(
      "div.row.votes",
      h("strong", `${done.length} of ${done.length + needed}`),
      done.map((name) => badge(name, "good", "check")),
      open.map((name) => badge(name, "plain", "clock")),
      needs && h("span.muted.small", needs === "passkey" ? "with a passkey" : "with a passkey or a signing key"),
    ),
    lapses && h("p.muted.small", "The first yes lapses ", when(lapses), "."),
    others.map(other),
  ];
}

function also({ besides, more_besides: more }) {
  const texts = besides.map((each) => each.text);
  return h("div.also", some(texts, texts.length + more));
}

function folder({ cwd, workspace }) {
  const isInside = `${cwd}/`.startsWith(workspace.replace(/\/?$/, "/")) && !cwd.split("/").includes("..");
  return [h("p.mono", cwd), !isInside && h("p", "Outside the workspace ", h("span.mono", workspace))];
}

/** What stands above the reasons, and what below them. A long text has its start above, and is whole below. */
function passage(title, text, isLabelled) {
  if (text === null) return [];
  const [label, block] = [isLabelled && h("h3", title), h("pre.code", verbatim(text))];
  const lines = text.split("\n").length;
  if (lines <= SHORT_LINES && text.length <= SHORT_CHARACTERS) return [h("div.passage", label, block)];
  const size = `${plural(lines, "line")}, ${plural(text.length, "character")}`;
  const whole = h("div.passage", h("h3", title, " ", h("span.muted", `(${size})`)), block);
  const start = [...text.trimStart().match(START)[0]].slice(0, START_CHARACTERS).join("");
  const onward = button(`Only the start. See all ${size}`, { onclick: () => whole.scrollIntoView() });
  return [h("div.passage.start", label, h("pre.code", verbatim(start), " …"), onward), whole];
}

function pathway({ hash, steps, products, failed }) {
  const step = ({ name, exit_code: status }) =>
    h("li", status === 0 ? badge("Passed", "good") : badge(`Exit status ${status}`, "bad"), " ", h("span.mono", name));
  const product = ({ name, path, digest }) =>
    h("li.mono", path || name, " ", h("span.muted", { title: digest }, shortId(digest)));
  const ending = failed && h("p.bad.toned", `${FAILURES[failed]}, so nothing has landed.`);
  return [
    (steps.length > 0 || failed) && ["Steps", [h("ol.ran", steps.map(step)), ending]],
    products.length > 0 && ["Products", h("ul", products.map(product))],
    ["Skill hash", h("span.mono", hash)],
  ];
}

function request({ command, arguments: args, tool, server, skill }) {
  const title = skill ? "Inputs" : ["Arguments", tool && [" of ", h("code", tool)], server && [" on ", h("code", server)]];
  const parts = [passage("Command", command, false), passage(title, args, command !== null || skill !== null)];
  return [parts.map(([above]) => above), parts.map(([, below]) => below)];
}

/** `losses` come with the stage's files, and are null until then. */
export function summary(item, losses, stage) {
  const [above, below] = request(item);
  const lost = loss(item, losses);
  const votes = isWaiting(item) && item.ballot && progress(item.ballot, stage);
  return [
    heading(item),
    item.caveats.map((each) => notice("wait", prose(each))),
    above,
    facts([
      item.reasons.length > 0 && [
        "Why",
        h(
          "div.reasons",
          item.reasons.map((each) => reason(item, each)),
        ),
      ],
      item.cost && ["Cost", cost(item.cost)],
      ["Undo", h("p.undo", badge(...UNDO[item.undo]), " ", h("span.muted", prose(item.undo_note)))],
      lost && ["Lost", lost],
      item.besides.length > 0 && ["Also", also(item)],
      ...(item.skill ? pathway(item.skill) : []),
      ["Folder", folder(item)],
      item.sent.length > 0 && [
        "Sent",
        [h("p", "It has already reached these hosts. No answer takes that back."), some(item.sent)],
      ],
      // Not as prose: these are a model's words, which may repeat an agent's.
      item.panel.length > 0 && ["Panel", h("ul.opinions", item.panel.map((each) => h("li", each)))],
      votes && ["Approvals", votes],
      // Not as prose: a note can quote a command, whose backticks matter.
      item.notes.length > 0 && ["Notes", item.notes.map((each) => h("p.muted", each))],
    ]),
    below,
  ];
}
