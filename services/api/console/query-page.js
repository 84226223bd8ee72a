// The SQL box: a read-only query over a job's views, a page at a time.

/** @import { Query } from "./api.js" */
/** @import { Job, Page } from "./types.js" */
import { runQuery } from "./api.js";
import { html, patch } from "./dom.js";
import { Editor } from "./editor.js";
import { counted, duration, exact } from "./format.js";
import { Outcome } from "./outcome.js";
import { Parameters } from "./parameters.js";
import { resultTable } from "./result-table.js";
import { viewQueryLink } from "./routes.js";
import { facts } from "./widgets.js";

const PAGE_SIZES = [25, 100, 1000];

/** @implements {Page} */
export class QueryPage {
  title = "Query";
  section = "query";
  #editor = new Editor("SQL query", "SELECT * FROM job.view WHERE key = $1");
  #parameters = new Parameters();
  #outcome = new Outcome(this.#editor);
  #views = html("div", { class: "row last" });
  #pageSize = html(
    "select",
    {},
    PAGE_SIZES.map((size) => html("option", { value: size }, exact(size))),
  );
  #run = html("button", { class: "primary" }, "Run");

  element = html(
    "div",
    { class: "stack" },
    html("div", { class: "row" }, html("h1", {}, "Query"), this.#views),
    html(
      "form",
      {
        class: "card stack",
        oninput: () => this.#parameters.follow(this.#editor.value),
        onsubmit: (/** @type {SubmitEvent} */ event) => {
          event.preventDefault();
          const limit = Number(this.#pageSize.value);
          void this.#showPage(
            { sql: this.#editor.value, params: this.#parameters.values(), limit },
            0,
          );
        },
      },
      this.#editor.element,
      this.#parameters.element,
      html(
        "div",
        { class: "row" },
        this.#run,
        html("kbd", {}, "Ctrl+Enter"),
        html("label", { class: "row last muted" }, "Rows per page", this.#pageSize),
      ),
    ),
    this.#outcome.element,
  );

  /** @param {string} sql */
  setStatement(sql) {
    this.#editor.value = sql;
    this.#parameters.follow(sql);
  }

  /** @param {Job[]} jobs */
  update(jobs) {
    const links = jobs.flatMap((job) =>
      job.views.map(({ name, columns }) => {
        const title = columns.map((column) => `${column.name} ${column.type}`).join("\n");
        return html(
          "a",
          { class: "chip", href: viewQueryLink(job.name, name), title },
          `${job.name}.${name}`,
        );
      }),
    );
    patch(this.#views, links);
  }

  /**
   * @param {Query} query
   * @param {number} rowsBefore How many rows earlier pages held.
   */
  #showPage(query, rowsBefore) {
    return this.#outcome.show(query.sql, async () => {
      const startedMs = performance.now();
      const { rows, truncated, next_cursor: cursor, staleness_ms } = await runQuery(query);
      const rowsSoFar = rowsBefore + rows.length;
      const isWhole = rowsBefore === 0 && !truncated;
      const extent = isWhole
        ? counted(rows.length, "row")
        : `Rows ${exact(rowsBefore + 1)}–${exact(rowsSoFar)}`;
      return html(
        "div",
        { class: "card result" },
        html(
          "div",
          { class: "row" },
          html("strong", { role: "status" }, rows.length > 0 ? extent : "No rows"),
          truncated && html("span", { class: "chip warning" }, "Truncated: more rows follow"),
          facts("inline", {
            Took: duration(performance.now() - startedMs),
            Staleness: duration(staleness_ms),
          }),
          cursor && this.#nextButton({ ...query, cursor }, rowsSoFar),
        ),
        rows.length > 0 && resultTable(rows),
      );
    });
  }

  /**
   * @param {Query} query As it was run, whatever the editor holds by now.
   * @param {number} rowsBefore
   */
  #nextButton(query, rowsBefore) {
    const onclick = async () => {
      await this.#showPage(query, rowsBefore);
      // The pressed button is gone, and keyboard focus with it.
      if (document.activeElement !== document.body) return;
      (this.#outcome.element.querySelector("button") ?? this.#run).focus();
    };
    return html("button", { type: "button", class: "last", onclick }, "Next page");
  }
}
