// WebAuthn's two ceremonies. The gateway chooses the options and checks the result.

import { ApiError, get, post } from "./api.js";
import { KEYS } from "./inbox/shapes.js";
import { anything, text } from "./normalise.js";

export const CHALLENGE = { statement: text, options: anything };

async function ceremony(run) {
  if (!window.PublicKeyCredential?.parseRequestOptionsFromJSON) {
    throw new ApiError(
      "This browser cannot use passkeys here",
      "They need a current browser, and HTTPS or the name localhost.",
    );
  }
  try {
    return (await run()).toJSON();
  } catch (error) {
    if (error.name === "InvalidStateError")
      throw new ApiError("This device already holds your passkey", "Sign in with it, or use another device.");
    if (error.name === "NotAllowedError")
      throw new ApiError("No passkey was used", "It was cancelled, or this device has none for this address.");
    throw new ApiError("The passkey did not work", error.message);
  }
}

export const create = (options) =>
  ceremony(() =>
    navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) }),
  );

export async function assertion({ statement, options }, signal) {
  const ask = () =>
    navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options), signal });
  return { statement, credential: await ceremony(ask) };
}

/** A passkey's yes to `subject`, of the action `id`. Only the operator names an `approver`. */
export async function sign(id, subject, approver, signal) {
  const challenge = await post(`/v1/actions/${encodeURIComponent(id)}/challenge`, { subject, approver: approver || undefined }, CHALLENGE);
  return assertion(challenge, signal);
}

/** Whose passkeys the operator could answer with, preferring those whom the ballot waits for. */
export async function signersOf(ballot, signal) {
  const keys = await get("/v1/keys", KEYS, { signal }).catch(() => []);
  const owners = [...new Set(keys.filter((key) => key.kind === "passkey" && !key.revoked).map((key) => key.owner))];
  const open = owners.filter((owner) => ballot?.waiting_for.includes(owner));
  return open.length ? open : owners;
}
