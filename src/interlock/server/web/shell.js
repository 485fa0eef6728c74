// The frame around every page: navigation, routing, and the warnings that concern them all.

import { address, linkTo } from "./address.js";
import { get, remove, session } from "./api.js";
import { button, failure, loading, notice, toast } from "./components.js";
import { fill, h } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";
import { bind, showKeys } from "./keyboard.js";
import { connect, live } from "./live.js";
import { flag, number } from "./normalise.js";
import { PAGES } from "./pages.js";

// A tab that comes to the front reconnects within this time, and a banner would only flicker.
const GRACE_MS = 600;

const addressed = () => PAGES.find((each) => each.name === address().name) ?? PAGES[0];

/** Mounts a page in `root`, and returns what the page knows of the shell. */
function open(entry, root, me, signal) {
  const listeners = [];
  let known = location.hash;
  const page = {
    me,
    signal,
    keys: (bindings) => bind(signal, bindings),
    onRoute: (listener) => listeners.push(listener),
    replace(path, query = "") {
      [page.path, page.query] = [path, new URLSearchParams(query)];
      const search = String(page.query);
      // The person may just have followed a link, whose event is still to come.
      if (signal.aborted || location.hash !== known) return;
      history.replaceState(null, "", `${linkTo(entry.name, ...path)}${search && "?"}${search}`);
      known = location.hash;
    },
  };
  fill(root, loading());
  entry
    .load()
    .then(({ mount }) => signal.aborted || mount(fill(root), page))
    .catch(
      (error) =>
        signal.aborted ||
        fill(
          root,
          h(
            "div.page",
            failure(error, () => location.reload()),
          ),
        ),
    );
  return (path, query) => {
    known = location.hash;
    Object.assign(page, { path, query });
    for (const listener of listeners) listener();
  };
}

function account(me, signal) {
  const pulse = h("span.pulse");
  live.watch(signal, (ok) => {
    pulse.className = `pulse ${ok ? "good" : "wait"}`;
    fill(pulse, ok ? "Live" : "Connecting");
  });
  const signOut = () =>
    remove("/v1/session").then(
      () => session.set(null),
      (error) => toast(error.message, "bad"),
    );
  const small = (label, name, onclick) =>
    button("", { kind: "quiet", icon: name, "aria-label": label, title: label, onclick });
  return h(
    "div.account",
    h("div.row", pulse, small("Keyboard shortcuts", "keyboard", showKeys)),
    h(
      "div.row.muted",
      icon("user"),
      h("span.grow.clip", { title: `${me.name} (${me.role})` }, me.name),
      small("Sign out", "leave", signOut),
    ),
  );
}

function staleBanner(signal) {
  const node = h("div");
  let timer;
  function update() {
    const { ok } = live;
    clearTimeout(timer);
    const show = () => {
      document.body.toggleAttribute("data-stale", !ok);
      fill(
        node,
        !ok && notice("bad", "Connection lost.", "What you see may be stale, and answering is off until it is back."),
      );
    };
    if (ok) show();
    else if (!document.hidden) timer = setTimeout(show, ok === null ? 5 * GRACE_MS : GRACE_MS);
  }
  live.watch(signal, update);
  document.addEventListener("visibilitychange", update, { signal });
  return node;
}

export function shell(me, signal) {
  const [tally, halt] = [h("span.tally"), h("div")];
  const links = new Map(
    PAGES.map((each) => [
      each,
      h("a", { href: `#/${each.name}`, hidden: Boolean(each.onlyIf) }, icon(each.icon), each.title, each.name === "inbox" && tally),
    ]),
  );
  const side = h(
    "header.side",
    h("div.brand", icon("logo"), "Interlock"),
    h("nav", { "aria-label": "Pages" }, [...links.values()]),
    account(me, signal),
  );
  let [root, shown, leaving, routed, waiting] = [h("main"), null, null, null, 0];
  fill(
    document.body,
    h("div.shell", side, h("div.banners", staleBanner(signal), halt), root),
    h("div.toasts", { role: "status" }),
  );

  const entitle = () => (document.title = `${waiting ? `(${count(waiting)}) ` : ""}${shown.title} · Interlock`);
  function route() {
    if (signal.aborted) return;
    const [entry, { path, query }] = [addressed(), address()];
    if (entry !== shown) {
      leaving?.abort();
      [shown, leaving] = [entry, new AbortController()];
      for (const [each, link] of links) link.ariaCurrent = each === entry ? "page" : null;
      root.replaceWith((root = h("main")));
      routed = open(entry, root, me, AbortSignal.any([signal, leaving.signal]));
      entitle();
    }
    routed(path, query);
  }

  async function refresh() {
    const asked = [
      get("/v1/inbox", { total: number }, { query: { limit: 1 }, signal }),
      get("/v1/halt", { halted: flag }, { signal }),
    ];
    const [inbox, stop] = (await Promise.allSettled(asked)).map((each) => each.value);
    if (signal.aborted) return;
    waiting = inbox?.total ?? 0;
    fill(tally, waiting > 0 && count(waiting));
    entitle();
    if (stop && stop.halted !== halt.hasChildNodes())
      fill(halt, stop.halted && notice("wait", "Halted.", "Every action is denied until an admin resumes."));
  }

  const goTo = (each) => ({
    key: String(PAGES.indexOf(each) + 1),
    label: `Go to ${each.title}`,
    run: () => links.get(each).click(),
  });

  async function reveal() {
    for (const [each, link] of links) {
      if (!link.hidden || !(await get(each.onlyIf, flag, { signal }).catch(() => false))) continue;
      link.hidden = false;
      bind(signal, [goTo(each)]);
    }
  }

  bind(signal, [...PAGES.filter((each) => !each.onlyIf).map(goTo), { key: "?", label: "Show this sheet", run: showKeys }]);
  addEventListener("hashchange", route, { signal });
  route();
  // After the page has asked for its own data.
  setTimeout(() => {
    connect(signal);
    live.follow(signal, refresh, { every: 1000 });
    live.follow(signal, reveal, { every: 5000 });
  });
}
