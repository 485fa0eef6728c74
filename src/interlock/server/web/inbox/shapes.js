// What the inbox's routes answer.

import { decimal, flag, list, maybe, number, record, state, text, verdict, word } from "../normalise.js";

const COUNTS = { created: number, modified: number, deleted: number, lost: number };

const LINE = {
  id: text,
  serial: number,
  state,
  kind: word(["command", "call", "host", "stage"]),
  agent: text,
  node: maybe(text),
  workspace: text,
  time: number,
  headline: text,
  rules: list(text),
  risk: word(["low", "medium", "high", "critical"]),
  undo: word(["yes", "partly", "no"]),
  counts: maybe(COUNTS),
};

export const LINES = { items: list(LINE), total: number, next: maybe(number) };

const BALLOT = {
  demands: record({ approvers: maybe(list(text)) }),
  needs: maybe(word(["passkey", "signature"])),
  approved_by: list(text),
  needed: number,
  waiting_for: list(text),
  confirm: text,
  expires: maybe(number),
  lapses: maybe(number),
  others: list({ by: text, excepted: list(text), remember: flag }),
};

const EFFECTS = list({ text, kind: text });

export const ITEM = {
  ...LINE,
  pending: flag,
  verdict,
  user: maybe(text),
  task: maybe(text),
  cwd: text,
  command: maybe(text),
  tool: maybe(text),
  server: maybe(text),
  arguments: maybe(text),
  host: maybe(text),
  reasons: list({ rule: text, verdict, reason: text, effects: EFFECTS, more: number }),
  besides: EFFECTS,
  more_besides: number,
  undo_note: text,
  sent: list(text),
  exit_code: maybe(number),
  notes: list(text),
  caveats: list(text),
  panel: list(text),
  answers: list({ answer: text, by: text, note: maybe(text) }),
  ballot: maybe(BALLOT),
  undo_ballot: maybe({ ...BALLOT, subject: text }),
  subject: maybe(text),
  blocked: maybe(text),
  has_files: flag,
  cost: maybe({
    state: word(["quoted", "escrowed", "paid", "refunded"]),
    currency: text,
    vendor: text,
    most: decimal,
    charged: decimal,
    items: list({ name: text, amount: decimal }),
  }),
  skill: maybe({
    name: text,
    hash: text,
    steps: list({ name: text, exit_code: number }),
    products: list({ name: text, path: text, digest: text }),
    failed: maybe(word(["step", "product", "check"])),
  }),
};

const NODE = {
  key: text,
  path: text,
  name: text,
  kind: text,
  change: maybe(word(["created", "modified", "deleted"])),
  opens: flag,
  has_diff: flag,
  counts: COUNTS,
  lost: flag,
  rules: list(text),
  rebuildable: flag,
  git: flag,
  leave_out: maybe(text),
};

export const TREE = {
  entries: list(NODE),
  total: number,
  counts: COUNTS,
  next: maybe(number),
  refs: maybe(list({ name: text, old: maybe(text), new: maybe(text), leave_out: maybe(text) })),
  more_refs: maybe(number),
  git: maybe(list(text)),
};

export const DIFF = {
  notes: list(text),
  added: number,
  removed: number,
  total: number,
  next: maybe(number),
  hunks: list({
    header: text,
    lines: list({ sign: text, old: maybe(number), new: maybe(number), text, newline: flag }),
  }),
};

export const DRAFT = {
  toml: maybe(text),
  digest: maybe(text),
  file: text,
  covers: list(text),
  refusal: maybe(text),
  has_arguments: flag,
};

export const KEYS = list({
  id: text,
  owner: text,
  kind: word(["passkey", "signature"]),
  label: maybe(text),
  origin: maybe(text),
  fingerprint: maybe(text),
  created: number,
  revoked: flag,
});

export const CONFLICTS = maybe(list({ path: text }));

export const STATUS = { state };

export const isWaiting = (line) => line.state === "asked" || line.state === "held";

export function isUnderstood(item) {
  const words = [
    item.state,
    item.kind,
    item.verdict,
    item.ballot?.needs,
    ...item.reasons.map((reason) => reason.verdict),
  ];
  return (
    !words.includes("unknown") && (!isWaiting(item) || (item.pending && item.subject !== null && item.ballot !== null))
  );
}
