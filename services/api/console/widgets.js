// Small parts that several pages share.

/** @import { Children } from "./dom.js" */
/** @import { Job, Problem, Progress } from "./types.js" */
import { html } from "./dom.js";
import { counted, duration, exact, rounded } from "./format.js";

/**
 * @param {string} title
 * @param {Children[]} content
 */
export function card(title, ...content) {
  return html("section", { class: "card", "aria-label": title }, html("h2", {}, title), ...content);
}

/** @param {Pick<Job, "state">} job */
export function stateBadge({ state }) {
  return html("span", { class: `badge ${state}` }, state.replace("_", " "));
}

/** @param {Problem} problem */
export function problemNotice({ code, message, hint, line, column }) {
  return html(
    "div",
    { class: "notice error", role: "alert" },
    html(
      "p",
      {},
      html("code", {}, code),
      " ",
      line ? `Line ${line}, column ${column}: ` : "",
      message,
    ),
    hint && html("p", { class: "hint" }, hint),
  );
}

/** @param {string[]} [warnings] */
export function warningNotices(warnings = []) {
  return warnings.map((warning) => html("p", { class: "notice warning" }, warning));
}

/** @param {Progress} progress */
export function progressBar({ phase, rows, total_rows, fraction, rows_per_second, seconds_left }) {
  const figures = [
    total_rows ? `${exact(rows)} of ${counted(total_rows, "row")}` : counted(rows, "row"),
    rows_per_second && `${rounded(rows_per_second)} a second`,
    seconds_left && `about ${duration(Math.max(seconds_left, 1) * 1000)} left`,
  ];
  return html(
    "div",
    { class: "progress" },
    html("progress", { value: fraction, "aria-label": phase }),
    html("strong", {}, phase),
    html("span", { class: "muted" }, figures.filter(Boolean).join(" · ")),
  );
}

/**
 * Labelled values. One that is empty is left out.
 * @param {string} className
 * @param {Record<string, Children>} values
 */
export function facts(className, values) {
  const items = Object.entries(values)
    .filter(([, value]) => value)
    .map(([label, value]) => html("div", {}, html("dt", {}, label), html("dd", {}, value)));
  return html("dl", { class: className }, items);
}

/** @typedef {{label: string, class?: string}} Column */

/**
 * @param {string} label
 * @param {Column[]} columns
 * @param {Children[][]} rows
 */
export function dataTable(label, columns, rows) {
  const headers = columns.map((column) => html("th", { class: column.class }, column.label));
  const body = rows.map((cells) =>
    html(
      "tr",
      {},
      cells.map((cell, index) => html("td", { class: columns[index]?.class }, cell)),
    ),
  );
  return html(
    "div",
    { class: "scrolls" },
    html(
      "table",
      { "aria-label": label },
      html("thead", {}, html("tr", {}, headers)),
      html("tbody", {}, body),
    ),
  );
}
