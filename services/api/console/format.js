// Quantities as people read them.

const EXACT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const ROUNDED = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const UNKNOWN = "–";

/** @typedef {number | null | undefined} Quantity */

/** @param {Quantity} value */
export function exact(value) {
  return typeof value === "number" ? EXACT.format(value) : UNKNOWN;
}

/** @param {Quantity} value */
export function rounded(value) {
  return typeof value === "number" ? ROUNDED.format(value) : UNKNOWN;
}

/**
 * @param {Quantity} value
 * @param {string} noun
 */
export function counted(value, noun, show = exact) {
  return `${show(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), BYTE_UNITS.length - 1);
  const scaled = value / 1024 ** power;
  return `${scaled.toFixed(power > 0 && scaled < 100 ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

/** @param {Quantity} ms */
export function duration(ms) {
  if (typeof ms !== "number") return UNKNOWN;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${Math.round(ms / 1000)} s`;
  if (ms < 7_200_000) return `${Math.round(ms / 60_000)} min`;
  if (ms < 172_800_000) return `${exact(ms / 3_600_000)} h`;
  return `${exact(ms / 86_400_000)} days`;
}

/** @param {string | null | undefined} time ISO 8601, in UTC. */
export function moment(time) {
  return time ? time.replace("T", " ").replace("Z", "") : UNKNOWN;
}
