// The inbox: what waits on one side, and one item on the other.
// Only the person replaces the item in view. An answered one stays, so a second press finds nothing to answer.

import { empty, failure, loading, prose } from "../components.js";
import { fill, h } from "../dom.js";
import { detail } from "../inbox/detail.js";
import { queue } from "../inbox/queue.js";
import { live } from "../live.js";

const NARROW = matchMedia("(max-width: 760px)");

export function mount(root, page) {
  const waiting = queue(page.signal, () => refreshSoon());
  const [pane, problem] = [h("section.pane", { "aria-label": "Item" }, loading()), h("div.queue-problem")];
  const frame = h("div.inbox.bare", waiting.node, pane);
  let [chosen, view, leaving, listed] = [null, null, null, false];
  waiting.node.firstChild.after(problem);
  fill(root, frame);

  function idle() {
    if (view || !listed) return;
    frame.classList.toggle("bare", waiting.size() === 0);
    const first = waiting.neighbour(1);
    if (first && !NARROW.matches) return go(first);
    const words = prose("When a rule asks about an action or holds its changes, it appears here at once.");
    fill(pane, empty("check", "Nothing is waiting", words));
  }

  function show(id) {
    if (id !== chosen) {
      leaving?.abort();
      [chosen, leaving] = [id, new AbortController()];
      view = id && detail(id, page.me, AbortSignal.any([page.signal, leaving.signal]), next);
      if (view) fill(pane, view.node);
      frame.classList.toggle("open", id !== null);
      frame.classList.remove("bare");
      waiting.choose(id);
    }
    idle();
  }

  function go(id) {
    page.replace(id ? [id] : []);
    show(id);
  }

  const next = () => go(waiting.neighbour(1) ?? waiting.neighbour(-1));

  function move(step) {
    const id = waiting.neighbour(step);
    if (id) go(id);
    else if (view?.isOver()) next();
  }

  const refreshSoon = live.follow(page.signal, async () => {
    try {
      await waiting.refresh();
      listed = true;
      fill(problem);
      idle();
    } catch (error) {
      frame.classList.remove("bare");
      if (!view) fill(pane);
      fill(problem, live.ok !== false && failure(error));
    }
  });

  const showAddressed = () => show(page.path[0] ?? null);
  page.onRoute(showAddressed);
  showAddressed();
  page.keys([
    { key: "j", label: "Next item", repeats: true, run: () => move(1) },
    { key: "k", label: "Previous item", repeats: true, run: () => move(-1) },
    { key: "a", label: "Approve", run: () => view?.press("approve") },
    { key: "r", label: "Reject with a note", run: () => view?.press("reject") },
    { key: "m", label: "Remember as a rule", run: () => view?.press("remember") },
    { key: "x", label: "Leave the file out", run: () => view?.files()?.toggle() },
    { key: "n", label: "Next file", repeats: true, run: () => view?.files()?.move(1) },
    { key: "p", label: "Previous file", repeats: true, run: () => view?.files()?.move(-1) },
  ]);
}
