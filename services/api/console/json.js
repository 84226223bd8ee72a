// JSON whose numbers keep their digits: a double holds only 53 of a BIGINT's 64 bits.

/** A number as the server wrote it. */
export class Numeral {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }
}

/**
 * Parses JSON with every number as a `Numeral`.
 * @param {string} text
 */
export function parseExactly(text) {
  return JSON.parse(text, keepDigits);
}

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepDigits(_key, value, context) {
  if (typeof value !== "number") return value;
  if (!context?.source && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw new Error("this browser is too old to show the answer's numbers without rounding them");
  }
  return new Numeral(context?.source ?? String(value));
}

/**
 * The inverse of `parseExactly`.
 * @param {unknown} value
 * @returns {string}
 */
export function stringifyExactly(value) {
  if (value instanceof Numeral) return value.digits;
  if (Array.isArray(value)) return `[${value.map(stringifyExactly).join(", ")}]`;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const members = Object.entries(value)
    .filter(([, member]) => member !== undefined)
    .map(([name, member]) => `${JSON.stringify(name)}: ${stringifyExactly(member)}`);
  return `{${members.join(", ")}}`;
}
