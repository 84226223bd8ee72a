// The API key, which lasts as long as the browser's tab.

import { ask } from "./dialog.js";
import { html } from "./dom.js";

const STORAGE_NAME = "thawline-key";

/** @type {Promise<void> | null} */
let openPrompt = null;

export function storedKey() {
  return sessionStorage.getItem(STORAGE_NAME);
}

/** Also reloads, so that nothing read with the key stays on the page. */
export function forgetKey() {
  sessionStorage.removeItem(STORAGE_NAME);
  location.reload();
}

/** Calls that are refused together share one prompt. */
export function askForKey() {
  openPrompt ??= promptForKey().finally(() => (openPrompt = null));
  return openPrompt;
}

async function promptForKey() {
  const wasRefused = storedKey() !== null;
  sessionStorage.removeItem(STORAGE_NAME);
  const input = html("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    placeholder: "id:secret",
    // Anything but ASCII could not be sent in a header.
    pattern: "[ -~]+:[ -~]+",
    title: "A key has the form id:secret.",
  });
  const pressed = await ask(
    "This server needs a key",
    html(
      "p",
      { class: "muted" },
      "Make one with ",
      html("code", {}, "thawline key create"),
      ". It is kept until you close this tab.",
    ),
    html("label", { class: "field" }, "API key", input),
    wasRefused &&
      html("p", { class: "notice error", role: "alert" }, "The server refused that key."),
    html(
      "div",
      { class: "row end" },
      html("button", { class: "primary", value: "key" }, "Sign in"),
    ),
  );
  if (pressed) sessionStorage.setItem(STORAGE_NAME, input.value.trim());
}
