// The pages, in the order of the navigation. Each module exports `mount(root, page)`, and runs on first use.
// One with `onlyIf` is absent until that route answers true.

export const PAGES = [
  { name: "inbox", title: "Inbox", icon: "inbox", load: () => import("./pages/inbox.js") },
  { name: "activity", title: "Activity", icon: "activity", load: () => import("./pages/activity.js") },
  { name: "overview", title: "Overview", icon: "overview", load: () => import("./pages/overview.js") },
  { name: "keys", title: "Keys", icon: "key", load: () => import("./pages/keys.js") },
  { name: "skills", title: "Skills", icon: "skill", load: () => import("./pages/skills.js") },
  { name: "nodes", title: "Nodes", icon: "node", load: () => import("./pages/nodes.js") },
  { name: "autonomy", title: "Autonomy", icon: "shield", load: () => import("./pages/autonomy.js") },
  { name: "money", title: "Money", icon: "money", load: () => import("./pages/money.js"), onlyIf: "/v1/money/in-use" },
];
