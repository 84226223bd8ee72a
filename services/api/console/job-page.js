// One job: its state and controls, throughput and lag, seams, plan and views.

/** @import { Change, Job, Page } from "./types.js" */
import { checkpointJob, controlJob, deleteJob, fetchPlan, problemOf } from "./api.js";
import { chart } from "./chart.js";
import { ask } from "./dialog.js";
import { html, patch } from "./dom.js";
import { bytes, duration, exact } from "./format.js";
import { PlanGraph } from "./plan.js";
import { JOBS } from "./routes.js";
import { hasPositions, samplesOf } from "./samples.js";
import { seamPictures } from "./seam.js";
import { viewDescriptions } from "./views.js";
import { card, facts, problemNotice, progressBar, stateBadge, warningNotices } from "./widgets.js";

/** @implements {Page} */
export class JobPage {
  section = "jobs";
  #heading = html("div", { class: "row" });
  #refusal = html("div");
  #notices = html("div", { class: "stack" });
  #activity = html("div", { class: "stack" });
  #plan = html("div");
  #views = html("div");
  #body = html("div", { class: "stack" }, this.#activity, this.#plan, this.#views);
  element = html(
    "div",
    { class: "stack" },
    this.#heading,
    this.#refusal,
    this.#notices,
    this.#body,
  );

  /** @type {PlanGraph | undefined} */
  #graph;
  #needsPlan = true;
  #outline = "";
  #isCheckpointing = false;
  #name;
  #refresh;

  /**
   * @param {string} name
   * @param {() => Promise<void>} refresh Fetches the status now.
   */
  constructor(name, refresh) {
    this.title = name;
    this.#name = name;
    this.#refresh = refresh;
  }

  /** @param {Job[]} jobs */
  update(jobs) {
    const job = jobs.find(({ name }) => name === this.#name);
    this.#body.hidden = !job;
    patch(this.#heading, html("h1", {}, this.#name), job && this.#summary(job));
    if (!job) {
      // A job that takes this name later may have another plan.
      this.#needsPlan = true;
      patch(this.#notices, html("p", { class: "card empty" }, "There is no job of this name."));
      return;
    }
    // The job's own error repeats that of a failed change, which the change's card shows.
    const isOfChange = job.change?.error && job.error?.message.includes(job.change.error.message);
    patch(
      this.#notices,
      job.error && !isOfChange && problemNotice(job.error),
      warningNotices(job.warnings),
      job.progress && !job.error && html("div", { class: "card" }, progressBar(job.progress)),
      job.change && this.#changeCard(job.change),
    );
    patch(this.#activity, activity(job));
    patch(this.#views, job.views.length > 0 && card("Views", viewDescriptions(job)));
    this.#graph?.update(job.operators ?? []);
    const outline = outlineOf(job);
    if (outline !== this.#outline) this.#needsPlan = true;
    this.#outline = outline;
    if (this.#needsPlan) void this.#loadPlan(job);
  }

  /** @param {Job} job */
  #summary(job) {
    const stateBytes = job.operators?.reduce((sum, operator) => sum + operator.bytes, 0);
    const isStopped = job.state === "paused" || job.state === "failed";
    const toggle = () => this.#act(() => controlJob(this.#name, isStopped ? "resume" : "pause"));
    return [
      html("span", { role: "status" }, stateBadge(job)),
      facts("inline", {
        Records: exact(job.records),
        Staleness: duration(job.staleness_ms),
        State: stateBytes ? bytes(stateBytes) : null,
        ...checkpointFacts(job),
      }),
      html(
        "button",
        { type: "button", class: "last", onclick: toggle },
        isStopped ? "Resume" : "Pause",
      ),
      html(
        "button",
        { type: "button", onclick: () => this.#checkpoint() },
        this.#isCheckpointing ? "Checkpointing…" : "Checkpoint",
      ),
      html("button", { type: "button", class: "danger", onclick: () => this.#delete() }, "Delete"),
    ];
  }

  /** @param {Change} change */
  #changeCard(change) {
    const hasFailed = change.state === "failed";
    const retry = () => this.#act(() => controlJob(this.#name, "resume"));
    const outlook = hasFailed
      ? "The old script goes on serving. To drop the change, submit the old script again."
      : "The old script serves until this one has caught up.";
    return card(
      "Changed script",
      html(
        "div",
        { class: "stack" },
        html(
          "div",
          { class: "row" },
          stateBadge(change),
          html("span", { class: "muted" }, outlook),
          hasFailed && html("button", { type: "button", class: "last", onclick: retry }, "Retry"),
        ),
        change.error
          ? problemNotice(change.error)
          : change.progress && progressBar(change.progress),
      ),
    );
  }

  async #checkpoint() {
    if (this.#isCheckpointing) return;
    this.#isCheckpointing = true;
    await this.#act(() => checkpointJob(this.#name).finally(() => (this.#isCheckpointing = false)));
  }

  /** @param {Job} job */
  async #loadPlan(job) {
    this.#needsPlan = false;
    try {
      this.#graph = new PlanGraph(await fetchPlan(this.#name));
      this.#graph.update(job.operators ?? []);
      this.#plan.replaceChildren(card("Plan", this.#graph.element));
    } catch (error) {
      const problem = problemOf(error);
      // Only an admin may see a plan. Anything else may pass, so the next status tries again.
      this.#needsPlan = problem.code !== "forbidden";
      patch(
        this.#plan,
        this.#needsPlan && card("Plan", html("p", { class: "muted" }, problem.message)),
      );
    }
  }

  async #delete() {
    const pressed = await ask(
      `Delete ${this.#name}?`,
      html(
        "p",
        { class: "muted" },
        "Its views and state are removed. The lake and Kafka keep their data.",
      ),
      html(
        "div",
        { class: "row end" },
        html("button", {}, "Cancel"),
        html("button", { class: "danger", value: "delete" }, "Delete job"),
      ),
    );
    if (!pressed) return;
    await this.#act(async () => {
      await deleteJob(this.#name);
      location.hash = JOBS;
    });
  }

  /** @param {() => Promise<void>} action */
  async #act(action) {
    patch(this.#refusal);
    try {
      await action();
      await this.#refresh();
    } catch (error) {
      patch(this.#refusal, problemNotice(problemOf(error)));
    }
  }
}

/**
 * Differs once a changed script has taken over, even if that happened between two statuses.
 * @param {Job} job
 */
function outlineOf({ change, views, operators = [], tables = [] }) {
  return JSON.stringify([
    Boolean(change),
    views.map(({ name, columns, indexes }) => [name, columns, indexes]),
    operators.map(({ id }) => id),
    tables.map(({ name, snapshot }) => [name, snapshot]),
  ]);
}

/** @param {Job} job */
function checkpointFacts({ checkpoint, is_owner }) {
  // A server without a store owns all of its jobs, which is not worth saying.
  const isShared = checkpoint || is_owner === false;
  return {
    Checkpoint:
      checkpoint &&
      html(
        "span",
        { title: `${bytes(checkpoint.uploaded_bytes)} of it was new` },
        `#${checkpoint.number} · ${bytes(checkpoint.bytes)} · ${duration(checkpoint.age_ms)} ago`,
      ),
    Owner: isShared && (is_owner ? "this replica" : "another replica"),
  };
}

/** @param {Job} job */
function activity(job) {
  const samples = samplesOf(job);
  const { tables = [] } = job;
  const pending = html("p", { class: "muted" }, "Seams and positions appear once history is read.");
  return [
    html(
      "div",
      { class: "columns" },
      card("Throughput", chart(samples, "throughput", "records a second")),
      tables.length > 0 && card("Lag", chart(samples, "lag", "records behind")),
    ),
    tables.length > 0 && card("Sources", hasPositions(job) ? seamPictures(tables) : pending),
  ];
}
