// Every job at a glance.

/** @import { Job, Page } from "./types.js" */
import { html, patch } from "./dom.js";
import { counted, duration, exact } from "./format.js";
import { SUBMIT, jobLink } from "./routes.js";
import { samplesOf, totalLag } from "./samples.js";
import { dataTable, progressBar, stateBadge } from "./widgets.js";

const COLUMNS = [
  { label: "Job" },
  { label: "State" },
  { label: "Details", class: "wide" },
  ...["Records", "Records/s", "Lag", "Staleness"].map((label) => ({ label, class: "number" })),
];

/** @returns {Page} */
export function jobsPage() {
  const list = html("div", { class: "card" }, html("p", { class: "empty" }, "Loading…"));
  const heading = html(
    "div",
    { class: "row" },
    html("h1", {}, "Jobs"),
    html("a", { class: "button primary last", href: SUBMIT }, "New job"),
  );
  return {
    title: "Jobs",
    section: "jobs",
    element: html("div", { class: "stack" }, heading, list),
    update(jobs) {
      const empty = html("p", { class: "empty" }, "No jobs yet. Submit a SQL script to start one.");
      patch(list, jobs.length > 0 ? dataTable("Jobs", COLUMNS, jobs.map(jobRow)) : empty);
    },
  };
}

/** @param {Job} job */
function jobRow(job) {
  return [
    html("a", { class: "name", href: jobLink(job.name) }, job.name),
    stateBadge(job),
    summary(job),
    exact(job.records),
    exact(samplesOf(job).at(-1)?.throughput),
    exact(totalLag(job)),
    duration(job.staleness_ms),
  ];
}

/** @param {Job} job */
function summary({ error, progress, change, views, warnings = [] }) {
  if (error) return html("span", { class: "problem" }, error.message);
  if (progress) return progressBar(progress);
  return [
    html("span", { class: "muted" }, views.map(({ name }) => name).join(", "), " "),
    change && html("span", { class: "chip" }, "changing"),
    warnings.length > 0 &&
      html("span", { class: "chip warning" }, counted(warnings.length, "warning")),
  ];
}
