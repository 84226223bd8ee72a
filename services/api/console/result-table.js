// The rows of an answer as a table.

import { html } from "./dom.js";
import { Numeral, stringifyExactly } from "./json.js";
import { dataTable } from "./widgets.js";

/** A DECIMAL arrives as a string. */
const DECIMAL = /^-?\d+(\.\d+)?$/;

/** @param {Record<string, unknown>[]} rows */
export function resultTable(rows) {
  const names = Object.keys(rows[0] ?? {});
  const columns = names.map((name) => ({
    label: name,
    class: rows.every((row) => alignsRight(row[name])) ? "number" : undefined,
  }));
  return dataTable(
    "Result",
    columns,
    rows.map((row) => names.map((name) => cell(row[name]))),
  );
}

/** @param {unknown} value */
function alignsRight(value) {
  return (
    value === null || value instanceof Numeral || (typeof value === "string" && DECIMAL.test(value))
  );
}

/** @param {unknown} value */
function cell(value) {
  if (value === null) return html("span", { class: "null" }, "NULL");
  return typeof value === "string" ? value : stringifyExactly(value);
}
