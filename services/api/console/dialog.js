// Modal questions.

/** @import { Children } from "./dom.js" */
import { html } from "./dom.js";

/**
 * Shows a form until it is submitted or dismissed, and gives the value of the button pressed.
 * @param {string} title
 * @param {Children[]} content
 * @returns {Promise<string>}
 */
export function ask(title, ...content) {
  const form = html(
    "form",
    { method: "dialog", class: "stack" },
    html("h2", {}, title),
    ...content,
  );
  const dialog = html("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}
