// A verifier of receipts that shares no code with Interlock. It follows docs/ledger-format.md.
//
//   interlock conformance --suite receipts -- node examples/conformance/receipts.mjs

import { createHash, createPublicKey, verify } from "node:crypto";
import { readFileSync } from "node:fs";

class Refusal extends Error {}

function need(condition, why) {
  if (!condition) throw new Refusal(why);
}

function sha256(...parts) {
  return parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest();
}

function base64(text) {
  const bytes = Buffer.from(text, "base64");
  need(bytes.toString("base64") === text, "malformed base64");
  return bytes;
}

function keyOf(vkey) {
  const [, name, id, encoded] = vkey.match(/^([^+]+)\+([0-9a-f]{8})\+(.+)$/) ?? need(false, "malformed key");
  const bytes = base64(encoded);
  need(bytes.length === 33 && bytes[0] === 1, "not an Ed25519 key");
  need(sha256(`${name}\n`, bytes).toString("hex", 0, 4) === id, "wrong key ID");
  const jwk = { kty: "OKP", crv: "Ed25519", x: bytes.toString("base64url", 1) };
  const key = createPublicKey({ key: jwk, format: "jwk" });
  return { name, id, signed: (text, signature) => verify(null, Buffer.from(text), key, signature) };
}

// The key that must have signed a checkpoint of this size with these extension lines.
function follow(pinned, lines, size) {
  const keys = [];
  let [earlier, last] = ["interlock-rotation/v1\n", 0];
  for (const line of lines) {
    const [, signed, at, old, next, signature] =
      line.match(/^(rotation ([1-9]\d*) \S+ (\S+) (\S+)) (\S+)$/) ?? need(false, "malformed rotation");
    if (!keys.length) keys.push(old);
    need(old === keys.at(-1) && !keys.includes(next) && Number(at) > last, "the rotations are no chain");
    need(keyOf(next).name === keyOf(old).name, "a rotation changes the name");
    need(keyOf(old).signed(`${earlier}${signed}\n`, base64(signature)), "a rotation's signature is wrong");
    keys.push(next);
    [earlier, last] = [`${earlier}${line}\n`, Number(at)];
  }
  need(size >= last, "the tree is older than its key");
  need(!keys.length || keys.includes(pinned), "the rotations lack the pinned key");
  return keyOf(keys.at(-1) ?? pinned);
}

function openCheckpoint(note, pinned) {
  const text = note.slice(0, note.lastIndexOf("\n\n") + 1);
  const [origin, size, root, ...rotations] = text.split("\n").slice(0, -1);
  need(root && /^(0|[1-9]\d*)$/.test(size), "malformed checkpoint");
  const key = follow(pinned, rotations, Number(size));
  const ours = [...note.slice(text.length).matchAll(/^— (\S+) (\S+)$/gm)]
    .filter(([, name]) => name === key.name)
    .map(([, , encoded]) => base64(encoded))
    .filter((bytes) => bytes.toString("hex", 0, 4) === key.id);
  need(ours.length && ours.every((bytes) => key.signed(text, bytes.subarray(4))), "no good signature");
  need(origin === key.name, "the origin is not the key's name");
  return { size: Number(size), root: base64(root) };
}

// The root of a tree of `size` leaves, from one leaf and its proof, whose last hash is nearest the root.
function rootOf(leaf, index, size, proof) {
  need((size === 1) === (proof.length === 0), "the proof has the wrong length");
  if (size === 1) return sha256("\0", leaf);
  let left = 1;
  while (left * 2 < size) left *= 2;
  const [below, sibling] = [proof.slice(0, -1), base64(proof.at(-1))];
  return index < left
    ? sha256("\x01", rootOf(leaf, index, left, below), sibling)
    : sha256("\x01", sibling, rootOf(leaf, index - left, size - left, below));
}

function check({ key, receipt: { record, index, proof, checkpoint } }) {
  const { size, root } = openCheckpoint(checkpoint, key);
  need(index >= 0 && index < size, "the index is outside the tree");
  need(rootOf(record, index, size, proof).equals(root), "the proof does not give the root");
  const read = JSON.parse(record);
  const members = "action,details,fields,index,kind,previous,time,version";
  need(Object.keys(read).join() === members && read.version === 1, "not a record of version 1");
  need(read.index === index, "the record gives another index");
  return { valid: true, index, kind: read.kind, action: read.action };
}

for (const line of readFileSync(0, "utf8").split("\n").filter(Boolean)) {
  const { id, suite, input } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ id, output: suite === "receipts" ? check(input) : null }));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    console.log(JSON.stringify({ id, output: { valid: false }, why: error.message }));
  }
}
