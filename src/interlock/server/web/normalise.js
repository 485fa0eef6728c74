// All data enters the page through `normalise`. A shape is one of the values below, or an object of shapes.

export class Malformed extends Error {}

function expect(holds, value, place) {
  if (!holds) throw new Malformed(`${place} is not what this page expects`);
  return value;
}

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** A copy of `value` with the fields of `shape` and no others. Throws `Malformed` if it does not fit. */
export function normalise(value, shape, place = "answer") {
  if (typeof shape === "function") return shape(value, place);
  expect(isObject(value), value, place);
  return Object.fromEntries(
    Object.entries(shape).map(([name, each]) => [name, normalise(value[name], each, `${place}.${name}`)]),
  );
}

export const text = (value, place) => expect(typeof value === "string", value, place);
export const number = (value, place) => expect(Number.isFinite(value), value, place);
/** Money stays text, since a Number would round it. */
export const decimal = (value, place) => expect(/^-?\d+(\.\d+)?$/.test(text(value, place)), value, place);
export const flag = (value, place) => expect(typeof value === "boolean", value, place);
export const anything = (value) => value;
export const maybe = (shape) => (value, place) =>
  value === null || value === undefined ? null : normalise(value, shape, place);
export const list = (shape) => (value, place) =>
  expect(Array.isArray(value), value, place).map((each) => normalise(each, shape, `${place}[]`));
export const record = (shape) => (value, place) =>
  Object.fromEntries(
    Object.entries(expect(isObject(value), value, place)).map(([name, each]) => [
      name,
      normalise(each, shape, `${place}[]`),
    ]),
  );

/** A newer gateway may know more words. Each reads as "unknown", which no page treats as allowed. */
export const word = (known) => (value) => (known.includes(value) ? value : "unknown");

export const verdict = word(["allow", "ask", "deny"]);
const storedState = word(
  "denied asked approved used repeated allowed queued running held rejected withdrawn expired previewed failed committed partly-undone undone".split(
    " ",
  ),
);
/** When the gateway itself says "unknown", it means an order that may have run. */
export const state = (value) => (value === "unknown" ? "outcome-unknown" : storedState(value));
