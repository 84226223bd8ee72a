// The console's entry point: shows the page that the address names, and keeps its status fresh.

/** @import { Job, Page } from "./types.js" */
import { listJobs, problemOf } from "./api.js";
import { find, patch } from "./dom.js";
import { JobPage } from "./job-page.js";
import { jobsPage } from "./jobs-page.js";
import { forgetKey, storedKey } from "./key.js";
import { QueryPage } from "./query-page.js";
import { JOB, QUERY, SUBMIT, currentRoute } from "./routes.js";
import { recordSamples } from "./samples.js";
import { submitPage } from "./submit-page.js";
import { problemNotice } from "./widgets.js";

const POLL_INTERVAL_MS = 1000;

const main = find("main");
const connection = find("#connection");
const forgetButton = find("#forget-key");

// These two are made once, so that a draft outlives a look at another page.
const query = new QueryPage();
const submit = submitPage(() => refresh());

/** @type {Page} */
let page;
/** @type {Job[] | undefined} */
let jobs;
let refreshesStarted = 0;
let refreshShown = 0;

/** @returns {Page} */
function routedPage() {
  const { path, parameters } = currentRoute();
  if (path === JOB) return new JobPage(parameters.get("name") ?? "", refresh);
  if (path === SUBMIT) return submit;
  if (path !== QUERY) return jobsPage();
  const sql = parameters.get("sql");
  if (sql) {
    query.setStatement(sql);
    // Otherwise Back would overwrite later edits, and the same link would not work twice.
    history.replaceState(null, "", QUERY);
  }
  return query;
}

function navigate() {
  page = routedPage();
  document.title = `${page.title} · Thawline`;
  for (const link of find("nav").querySelectorAll("a")) {
    link.ariaCurrent = link.dataset.section === page.section ? "page" : null;
  }
  main.replaceChildren(page.element);
  if (jobs) page.update?.(jobs);
}

/** @param {(fresh: Job[]) => void} [observe] Sees the status before the page does. */
async function refresh(observe) {
  const number = ++refreshesStarted;
  try {
    const fresh = await listJobs();
    if (number < refreshShown) return;
    refreshShown = number;
    jobs = fresh;
    observe?.(jobs);
    page.update?.(jobs);
    patch(connection);
  } catch (error) {
    const hint = "What is shown may be out of date. The console keeps trying.";
    patch(connection, problemNotice({ hint, ...problemOf(error) }));
  }
  forgetButton.hidden = storedKey() === null;
}

/** Only these refreshes are sampled: a rate over a few milliseconds would be noise. */
async function poll() {
  await refresh(recordSamples);
  setTimeout(poll, POLL_INTERVAL_MS);
}

forgetButton.onclick = forgetKey;
addEventListener("hashchange", () => {
  navigate();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
navigate();
void poll();
