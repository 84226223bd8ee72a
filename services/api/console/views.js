// A job's views, with their columns, keys and indexes.

/** @import { Job, View } from "./types.js" */
import { html } from "./dom.js";
import { exact } from "./format.js";
import { viewQueryLink } from "./routes.js";
import { dataTable, facts } from "./widgets.js";

const COLUMNS = [{ label: "Column" }, { label: "Type" }, { label: "Comment", class: "wide" }];

/** @param {Job} job */
export function viewDescriptions(job) {
  return job.views.map((view) => describe(job.name, view));
}

/**
 * @param {string} job
 * @param {View} view
 */
function describe(job, view) {
  const hasComments = view.columns.some(({ comment }) => comment);
  const rows = view.columns.map(({ name, type, comment }) => [
    html("code", {}, name),
    html("code", { class: "muted" }, type),
    comment,
  ]);
  const columns = hasComments ? COLUMNS : COLUMNS.with(-1, { label: "", class: "wide" });
  return html(
    "div",
    { class: "view" },
    html(
      "div",
      { class: "row" },
      html("h3", {}, view.name),
      facts("inline", {
        Rows: exact(view.rows),
        Key: view.key?.join(", "),
        Indexes: view.indexes.map((index) => `(${index.join(", ")})`).join(" "),
      }),
      html("a", { class: "last", href: viewQueryLink(job, view.name) }, `Query ${view.name}`),
    ),
    view.comment && html("p", { class: "muted" }, view.comment),
    dataTable(`Columns of ${view.name}`, columns, rows),
  );
}
