// Explains a script, or submits it as a job.

/** @import { Job, Page } from "./types.js" */
import { explain, submitJob } from "./api.js";
import { html, patch } from "./dom.js";
import { Editor } from "./editor.js";
import { Outcome } from "./outcome.js";
import { PlanGraph } from "./plan.js";
import { jobLink } from "./routes.js";
import { card, warningNotices } from "./widgets.js";

const PLACEHOLDER = `CREATE TABLE orders (customer_id BIGINT, amount DECIMAL(12, 2))
WITH ('connector' = 'kafka', 'topic' = 'orders', ...);

CREATE MATERIALIZED VIEW spend AS
SELECT customer_id, SUM(amount) AS total FROM orders GROUP BY customer_id;`;
const EXPLAIN_NOTE = "Explain shows the plan and its state, and starts nothing.";
const CHANGE_NOTE = "This job exists. The new script warms beside its old one, then takes over.";

/**
 * @param {() => Promise<void>} refresh Fetches the jobs' status now.
 * @returns {Page}
 */
export function submitPage(refresh) {
  const editor = new Editor("SQL script", PLACEHOLDER);
  const outcome = new Outcome(editor);
  const name = html("input", { required: true, spellcheck: "false", autocomplete: "off" });
  const submit = html("button", { class: "primary" });
  const note = html("span", { class: "muted" });
  /** @type {Job[]} */
  let known = [];

  // A name that is taken replaces that job's script, which must not come as a surprise.
  const update = (jobs = known) => {
    known = jobs;
    const exists = jobs.some((job) => job.name === name.value.trim());
    patch(submit, exists ? "Change job" : "Submit job");
    patch(note, exists ? CHANGE_NOTE : EXPLAIN_NOTE);
  };
  name.oninput = () => update();
  update();

  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const [job, sql] = [name.value.trim(), editor.value];
    void outcome.show(sql, async () => {
      await submitJob(job, sql);
      await refresh();
      location.hash = jobLink(job);
      return null;
    });
  };
  const onclick = () => outcome.show(editor.value, () => explanation(editor.value));

  const form = html(
    "form",
    { class: "card stack script", onsubmit },
    html("label", { class: "field" }, "Job name", name),
    editor.element,
    html(
      "div",
      { class: "row" },
      submit,
      html("button", { type: "button", onclick }, "Explain"),
      note,
    ),
  );
  const element = html(
    "div",
    { class: "stack" },
    html("h1", {}, "Submit a job"),
    form,
    outcome.element,
  );
  return { title: "Submit", section: "submit", element, update };
}

/** @param {string} sql */
async function explanation(sql) {
  const plan = await explain(sql);
  const text = html("details", {}, html("summary", {}, "As text"), html("pre", {}, plan.text));
  return [...warningNotices(plan.warnings), card("Plan", new PlanGraph(plan).element, text)];
}
