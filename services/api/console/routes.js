// The addresses of the console's pages. They live in the fragment, which the server never sees.

export const JOBS = "#/";
export const QUERY = "#/query";
export const SUBMIT = "#/submit";
export const JOB = "#/job";

/** @param {string} name */
export function jobLink(name) {
  return `${JOB}?${new URLSearchParams({ name })}`;
}

/**
 * The query page, with a statement that reads the whole view.
 * @param {string} job
 * @param {string} view
 */
export function viewQueryLink(job, view) {
  // Always quoted, since either name may be a keyword.
  const name = [job, view].map((part) => `\`${part.replaceAll("`", "``")}\``).join(".");
  return `${QUERY}?${new URLSearchParams({ sql: `SELECT * FROM ${name}` })}`;
}

export function currentRoute() {
  const [path, search] = location.hash.split("?");
  return { path, parameters: new URLSearchParams(search) };
}
