// A field for each `$n` in a statement.

import { html } from "./dom.js";
import { parseExactly } from "./json.js";
import { tokenize } from "./sql-tokens.js";

/** Keeps a slip such as `$1000000` from flooding the page. */
const FIELDS_MAX = 100;

export class Parameters {
  #fields = html("div", { class: "row" });
  element = html(
    "div",
    { class: "row parameters", hidden: true },
    this.#fields,
    html("span", { class: "muted" }, 'JSON, such as 42, "42" or null. Anything else is text.'),
  );

  /** @param {string} sql */
  follow(sql) {
    const numbers = tokenize(sql)
      .filter(({ kind }) => kind === "parameter")
      .map(({ text }) => Number(text.slice(1)));
    const count = Math.min(Math.max(0, ...numbers), FIELDS_MAX);
    const { children } = this.#fields;
    while (children.length < count) {
      const input = html("input", { spellcheck: "false", autocomplete: "off" });
      this.#fields.append(html("label", { class: "row" }, `$${children.length + 1}`, input));
    }
    // Hidden rather than removed, so that a value outlives an edit of the statement.
    [...children].forEach((field, index) => field.toggleAttribute("hidden", index >= count));
    this.element.hidden = count === 0;
  }

  /** @returns {unknown[]} */
  values() {
    return [...this.#fields.querySelectorAll("input")]
      .filter((input) => !input.parentElement?.hidden)
      .map(({ value }) => parseValue(value));
  }
}

/** @param {string} text */
function parseValue(text) {
  try {
    return parseExactly(text);
  } catch (error) {
    if (error instanceof SyntaxError) return text;
    throw error;
  }
}
