// The outcome of sending an editor's text: a result, or an error that is also marked in place.

/** @import { Children } from "./dom.js" */
/** @import { Editor } from "./editor.js" */
import { problemOf } from "./api.js";
import { html } from "./dom.js";
import { problemNotice } from "./widgets.js";

export class Outcome {
  element = html("div", { class: "stack outcome" });
  #latestAttempt = 0;
  #editor;

  /** @param {Editor} editor */
  constructor(editor) {
    this.#editor = editor;
  }

  /**
   * Shows what `attempt` gives or throws, unless a later attempt has begun meanwhile.
   * @param {string} sql The text that is sent.
   * @param {() => Promise<Children>} attempt
   */
  async show(sql, attempt) {
    const number = ++this.#latestAttempt;
    this.#editor.clearMark();
    this.element.setAttribute("aria-busy", "true");
    const result = await attempt().then(
      (content) => ({ content, problem: null }),
      (error) => ({ content: null, problem: problemOf(error) }),
    );
    if (number !== this.#latestAttempt) return;
    this.element.removeAttribute("aria-busy");
    const { content, problem } = result;
    this.element.replaceChildren(
      html("div", { class: "stack" }, problem ? problemNotice(problem) : content),
    );
    if (problem && sql === this.#editor.value) this.#editor.mark(problem);
  }
}
