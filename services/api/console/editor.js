// A SQL editor: a transparent text area over a coloured copy, which numbers lines and marks errors.

/** @import { Problem } from "./types.js" */
import { html, patch } from "./dom.js";
import { tokenize } from "./sql-tokens.js";

export class Editor {
  #copy = html("div", { class: "copy", "aria-hidden": "true" });
  #input;

  /**
   * Ctrl+Enter submits the form that holds the editor.
   * @param {string} label
   * @param {string} placeholder
   */
  constructor(label, placeholder) {
    this.#input = html("textarea", {
      "aria-label": label,
      placeholder,
      required: true,
      spellcheck: "false",
      autocapitalize: "off",
      oninput: () => this.clearMark(),
      onkeydown: (/** @type {KeyboardEvent} */ event) => {
        if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
        event.preventDefault();
        this.#input.form?.requestSubmit();
      },
    });
    this.element = html("div", { class: "editor" }, html("div", {}, this.#copy, this.#input));
    this.clearMark();
  }

  get value() {
    return this.#input.value;
  }

  set value(sql) {
    this.#input.value = sql;
    this.clearMark();
  }

  clearMark() {
    this.#input.removeAttribute("aria-invalid");
    patch(this.#copy, colouredLines(this.value, null));
  }

  /**
   * Marks the problem's place, if it has one, and puts the caret there.
   * @param {Problem} problem
   */
  mark({ line, column, message }) {
    if (!line) return;
    const offset = offsetOf(this.value, line, column ?? 1);
    patch(this.#copy, colouredLines(this.value, { offset, message }));
    this.#input.setAttribute("aria-invalid", "true");
    this.#input.focus({ preventScroll: true });
    this.#input.setSelectionRange(offset, offset);
    this.#copy.querySelector(".callout")?.scrollIntoView({ block: "nearest" });
    this.#copy.querySelector("mark")?.scrollIntoView({ block: "nearest" });
  }
}

/**
 * The server counts columns in code points, and a text area in UTF-16 units.
 * @param {string} text
 * @param {number} line
 * @param {number} column
 */
function offsetOf(text, line, column) {
  const lines = text.split("\n");
  const before = [...(lines[line - 1] ?? "")].slice(0, column - 1).join("");
  return Math.min([...lines.slice(0, line - 1), before].join("\n").length, text.length);
}

/**
 * @param {string} sql
 * @param {{offset: number, message: string} | null} fault
 */
function colouredLines(sql, fault) {
  let line = html("div", { class: "line" });
  const lines = [line];
  // The extra space is what gets marked when a script ends too early.
  for (const { kind, text, start } of tokenize(`${sql} `)) {
    const isFaulty = fault && fault.offset >= start && fault.offset < start + text.length;
    if (isFaulty) {
      line.classList.add("faulty");
      line.append(html("span", { class: "callout" }, fault.message));
    }
    text.split("\n").forEach((piece, index) => {
      if (index > 0) lines.push((line = html("div", { class: "line" })));
      if (isFaulty && index === 0) line.append(html("mark", {}, piece));
      else line.append(kind === "plain" ? piece : html("span", { class: kind }, piece));
    });
  }
  for (const finished of lines) finished.normalize();
  return lines;
}
