// The server's HTTP API. Paths are relative, so that the console works behind a path prefix.

/** @import { Answer, Job, Plan, Problem } from "./types.js" */
import { parseExactly, stringifyExactly } from "./json.js";
import { askForKey, storedKey } from "./key.js";

const STATUS_TIMEOUT_MS = 10_000;

class Refusal extends Error {
  /** @param {Problem} problem */
  constructor(problem) {
    super(problem.message);
    this.problem = problem;
  }
}

/**
 * Whatever a call threw, in the shape of the server's errors.
 * @param {unknown} error
 * @returns {Problem}
 */
export function problemOf(error) {
  if (error instanceof Refusal) return error.problem;
  return { code: "console", message: error instanceof Error ? error.message : String(error) };
}

/** @returns {Promise<Job[]>} */
export async function listJobs() {
  return JSON.parse(await call("GET", "v1/jobs", { timeoutMs: STATUS_TIMEOUT_MS })).jobs;
}

/**
 * @param {string} job
 * @returns {Promise<Plan>}
 */
export async function fetchPlan(job) {
  return JSON.parse(await call("GET", `${jobPath(job)}/plan`));
}

/**
 * @param {string} job
 * @param {"pause" | "resume"} action
 */
export async function controlJob(job, action) {
  await call("POST", `${jobPath(job)}/${action}`);
}

/**
 * Ends once the checkpoint is stored.
 * @param {string} job
 */
export async function checkpointJob(job) {
  await call("POST", `${jobPath(job)}/checkpoints`);
}

/** @param {string} job */
export async function deleteJob(job) {
  await call("DELETE", jobPath(job));
}

/**
 * @param {string} job
 * @param {string} sql
 */
export async function submitJob(job, sql) {
  await call("PUT", jobPath(job), { body: { sql } });
}

/**
 * @param {string} sql
 * @returns {Promise<Plan>}
 */
export async function explain(sql) {
  return JSON.parse(await call("POST", "v1/explain", { body: { sql } }));
}

/** @typedef {{sql: string, params: unknown[], limit: number, cursor?: string}} Query */

/**
 * @param {Query} query
 * @returns {Promise<Answer>}
 */
export async function runQuery(query) {
  const answer = parseExactly(await call("POST", "v1/query", { body: query }));
  return { ...answer, staleness_ms: answer.staleness_ms && Number(answer.staleness_ms.digits) };
}

/** @param {string} job */
function jobPath(job) {
  return `v1/jobs/${encodeURIComponent(job)}`;
}

/**
 * Gives the body of a successful answer. A 401 asks for a key and tries again.
 * @param {string} method
 * @param {string} path
 * @param {{body?: object, timeoutMs?: number}} [options]
 */
async function call(method, path, { body, timeoutMs } = {}) {
  for (;;) {
    const key = storedKey();
    const response = await fetch(path, {
      method,
      headers: {
        ...(key && { Authorization: `Bearer ${key}` }),
        ...(body && { "Content-Type": "application/json" }),
      },
      body: body && stringifyExactly(body),
      cache: "no-store",
      signal: timeoutMs ? AbortSignal.timeout(timeoutMs) : null,
    }).catch(() => {
      throw new Refusal({ code: "unreachable", message: "the server does not answer" });
    });
    const text = await response.text();
    if (response.ok) return text;
    if (response.status !== 401) throw new Refusal(problemIn(response, text));
    if (key === storedKey()) await askForKey();
  }
}

/**
 * @param {Response} response
 * @param {string} text
 * @returns {Problem}
 */
function problemIn(response, text) {
  // A proxy in front of the server answers in a format of its own.
  const foreign = { code: `http_${response.status}`, message: "the request was not answered" };
  try {
    const { error } = JSON.parse(text);
    return error?.message ? error : foreign;
  } catch {
    return foreign;
  }
}
