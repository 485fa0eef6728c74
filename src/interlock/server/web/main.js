// Chooses between signing in, enrolling a passkey and the shell.

import { get, session } from "./api.js";
import { enrolment, followLink, signIn, unreachable } from "./entrance.js";
import { flag, text, word } from "./normalise.js";
import { shell } from "./shell.js";

const ME = { name: text, role: word(["approver", "auditor", "admin"]), operator: flag };
const LINK = /^#(signin|enrol)=(.*)$/;
let current = new AbortController();

async function start() {
  current.abort();
  const { signal } = (current = new AbortController());
  const [, purpose, secret] = LINK.exec(location.hash) ?? [];
  if (purpose) history.replaceState(null, "", "/");
  if (purpose === "enrol") return enrolment(secret);
  if (purpose === "signin") return followLink(secret);
  if (!session.exists()) return signIn();
  try {
    shell(await get("/v1/session", ME, { signal }), signal);
  } catch (error) {
    if (!signal.aborted) unreachable(error, start);
  }
}

session.onChange(start);
addEventListener("hashchange", () => LINK.test(location.hash) && start());
start();
