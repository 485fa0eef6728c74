// The bar that answers one item. It knows no other, and sends the subject that was on the screen.

import { post } from "../api.js";
import { button, dialog, failure, prose, stateBadge } from "../components.js";
import { fill, h } from "../dom.js";
import { plural, shortId } from "../format.js";
import { icon } from "../icons.js";
import { live } from "../live.js";
import { normalise, text } from "../normalise.js";
import { sign, signersOf } from "../passkeys.js";
import { remember } from "./remember.js";
import { CONFLICTS, isUnderstood, isWaiting, STATUS } from "./shapes.js";

// Nobody reads an item faster. A press within this time was meant for what stood here before.
const ARMING_MS = 600;
const OUTCOMES = {
  approved: "The agent may go ahead, once.",
  committed: "The changes are in the workspace.",
  expired: "Nobody answered in time.",
  withdrawn: "It needs no answer any more.",
};

/** The operator is none of the named approvers, but may answer as one with that person's passkey. */
const needsPasskey = ({ ballot }, me) =>
  ballot.needs !== null ||
  (me.operator &&
    Object.values(ballot.demands).some(({ approvers }) => approvers?.length > 0 && !approvers.includes(me.name)));

function outcome({ state, answers }) {
  const last = answers.at(-1);
  return [OUTCOMES[state], last && ` Answered by ${last.by}`, last && (last.note ? `: “${last.note}”` : ".")];
}

export function answerBar({ me, signal, stage, next, refresh }) {
  let [item, isFresh, isArmed, isBusy, isSent, arming, signers] = [null, false, false, false, false, null, null];
  let hasFiles = false;
  const name = h("input.mono", {
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    oninput: () => draw(),
    onkeydown,
  });
  const [forGood, signer] = [
    h("input", { type: "checkbox" }),
    h("select", { "aria-label": "Approve as", hidden: true }),
  ];
  const [problem, status, prompt, yes] = [h("div"), h("p.grow.status", { role: "status" }), h("span"), h("span")];
  const typing = h("label.typed", prompt, name);
  const lasting = h("label.row.small", forGood, "Keep allowing this host in this workspace");
  const buttons = {
    remember: button("Remember…", { kind: "quiet", key: "m", onclick: () => press("remember") }),
    reject: button("Reject…", { key: "r", onclick: () => press("reject") }),
    approve: button(yes, { kind: "primary", key: "a", onclick: () => press("approve") }),
  };
  const controls = h("div.row.controls", signer, Object.values(buttons));
  // Not where Approve was, or three quick clicks would answer two items.
  const onward = button("Next", { key: "j", onclick: next });
  const node = h(
    "div.answer.stack",
    { hidden: true, onpointerdown: () => isArmed || arm() },
    problem,
    typing,
    lasting,
    h("div.row.bar", onward, status, controls),
  );

  function onkeydown(event) {
    if (event.key === "Enter" && !event.isComposing && !event.repeat) press("approve");
  }

  function arm() {
    clearTimeout(arming);
    isArmed = false;
    if (document.hidden) return;
    arming = setTimeout(() => {
      isArmed = true;
      draw();
    }, ARMING_MS);
  }

  /** The wait counts from when the item can be seen, and the click that raises a window is no answer. */
  function rearm() {
    arm();
    draw();
  }

  /** Why this person can give no answer at all, if so. */
  function obstacle() {
    if (!isUnderstood(item))
      return "Blocked: this page does not understand the item. Reload it, or use `interlock review`.";
    if (!live.ok || !isFresh) return "Stale: answering is off for now.";
    return me.role === "approver" || me.role === "admin" ? null : "Your role may look, but not answer.";
  }

  const leftOut = () => stage?.leftOut() ?? [];
  const hasVoted = () => item.ballot.approved_by.includes(me.name) && leftOut().length === 0;
  const isNamed = () => name.value.trim() === item.ballot.confirm;
  const canAnswer = () => !signal.aborted && isWaiting(item) && obstacle() === null && !isSent;
  const canSayYes = () => canAnswer() && item.blocked === null && !hasVoted() && (stage?.isShown() ?? true);

  function remark() {
    if (isUnderstood(item) && !isWaiting(item)) return [stateBadge(item.state), " ", outcome(item)];
    const bar = obstacle() ?? item.blocked;
    if (bar) return [icon("lock"), prose(bar)];
    if (hasVoted() && item.node && item.ballot.needed === 0) return `Your yes is on its way to ${item.node}.`;
    if (hasVoted()) return `Your yes is counted. ${item.ballot.needed} more must approve.`;
    if (leftOut().length) return `${plural(leftOut().length, "path")} left out, and kept as in the workspace.`;
    if (item.ballot.needs === "signature")
      return prose(`With a signing key: \`interlock approve ${shortId(item.id)} --key FILE\``);
    return null;
  }

  function draw() {
    if (item === null) return;
    if (!hasFiles && stage?.isShown()) {
      hasFiles = true;
      arm();
    }
    const [isOver, isOpen] = [isUnderstood(item) && !isWaiting(item), isUnderstood(item) && isWaiting(item)];
    const [isReady, signs] = [isArmed && !isBusy, isOpen && needsPasskey(item, me)];
    node.hidden = false;
    [controls.hidden, onward.hidden] = [isOver, !isOver];
    // Taken away under someone's fingers, the field would turn the rest of the name into shortcuts.
    typing.hidden = (!isOpen || item.ballot.confirm === "" || hasVoted()) && document.activeElement !== name;
    isSent &&= !isOver;
    lasting.hidden = !isOpen || item.kind !== "host";
    buttons.remember.hidden =
      me.role !== "admin" || !isOpen || item.kind === "host" || item.node !== null || Object.keys(item.ballot.demands).length > 0;
    buttons.reject.disabled = !(isReady && canAnswer());
    buttons.approve.disabled = !(isReady && canSayYes() && isNamed());
    buttons.remember.disabled = buttons.approve.disabled || leftOut().length > 0;
    if (isOpen) fill(prompt, "To approve, type ", h("strong.mono", item.ballot.confirm));
    fill(
      yes,
      signs
        ? "Approve with passkey"
        : leftOut().length
          ? "Land the rest"
          : item.kind === "stage"
            ? "Approve and land"
            : "Approve",
    );
    fill(status, remark());
    if (signs && me.operator) signers ??= offerSigners();
  }

  async function offerSigners() {
    const owners = await signersOf(item.ballot, signal);
    fill(
      signer,
      owners.map((owner) => h("option", { value: owner }, `as ${owner}`)),
    );
    signer.hidden = signer.length === 0;
  }

  const path = (shown, verb) => `/v1/actions/${encodeURIComponent(shown.id)}/${verb}`;

  async function approve(shown) {
    const terms = { except: leftOut(), remember: forGood.checked };
    const body = { ...terms, subject: shown.subject, confirm: name.value.trim() || undefined };
    if (terms.except.length || terms.remember) {
      const narrower = { shown: shown.subject, ...terms };
      body.subject = (
        await post(`/v1/inbox/${encodeURIComponent(shown.id)}/subject`, narrower, { subject: text })
      ).subject;
    }
    if (needsPasskey(shown, me)) body.assertion = await sign(shown.id, body.subject, signer.value, signal);
    isSent = !isWaiting(await post(path(shown, "approve"), body, STATUS));
    signers = null;
  }

  async function reject(shown) {
    const note = h("input", { autofocus: true, maxlength: 2000, placeholder: "What should it do instead?" });
    let status = null;
    await dialog({
      title: shown.kind === "stage" ? "Reject and discard these changes" : "Reject this request",
      body: [h("pre.code", shown.headline), h("label.field", `A note for ${shown.agent} (optional)`, note)],
      confirm: "Reject",
      danger: true,
      ready: canAnswer,
      run: async () => (status = await post(path(shown, "reject"), { note: note.value.trim() }, STATUS)),
    });
    // A node that is away has yet to hear it.
    isSent = status !== null && !isWaiting(status);
  }

  async function saveRule(shown) {
    isSent = await remember(shown, name.value.trim() || null, canSayYes);
  }

  function refused(error) {
    const paths = normalise(error.body?.conflicts, CONFLICTS)?.map((each) => each.path) ?? [];
    function leaveOut() {
      stage.leaveOut([...leftOut(), ...paths]);
      fill(problem);
    }
    fill(problem, stage && paths.length > 0 ? failure(error, leaveOut, "Leave these out") : failure(error));
  }

  async function press(which) {
    if (item === null) return;
    if (!isArmed) return arm();
    if (which !== "reject" && canSayYes() && !isNamed()) return name.focus();
    if (buttons[which].disabled || buttons[which].hidden) return;
    isBusy = true;
    fill(problem);
    name.blur();
    draw();
    await { approve, reject, remember: saveRule }[which](item).catch(refused);
    isBusy = false;
    rearm();
    refresh();
  }

  arm();
  window.addEventListener("focus", rearm, { signal });
  document.addEventListener("visibilitychange", rearm, { signal });
  live.watch(signal, (ok) => {
    isFresh &&= ok;
    draw();
  });

  return {
    node,
    draw,
    press,
    update(latest, fresh) {
      [item, isFresh] = [latest, fresh];
      draw();
    },
  };
}
