// Throughput and lag over time. The server reports totals; the browser remembers and subtracts.

/** @import { Job } from "./types.js" */

const KEPT_MS = 300_000;

/**
 * @typedef {object} Sample
 * @property {number} atMs
 * @property {number | null} throughput Records a second.
 * @property {number | null} lag
 * @property {number | null} records Null while history is read, which is counted all at once.
 */

/** @type {Map<string, Sample[]>} */
let samplesByJob = new Map();

/** @param {Job[]} jobs */
export function recordSamples(jobs) {
  const atMs = performance.now();
  samplesByJob = new Map(
    jobs.map((job) => {
      const kept = samplesOf(job).filter((old) => atMs - old.atMs <= KEPT_MS);
      return [job.name, [...kept, sample(job, atMs, kept.at(-1))]];
    }),
  );
}

/** @param {Job} job */
export function samplesOf(job) {
  return samplesByJob.get(job.name) ?? [];
}

/**
 * Until history has been applied, a status has every seam at 0 and the whole topic as lag.
 * @param {Job} job
 */
export function hasPositions({ progress, records }) {
  return progress === null || records > 0;
}

/** @param {Job} job */
export function totalLag(job) {
  if (!job.tables?.length || !hasPositions(job)) return null;
  return job.tables.reduce((sum, table) => sum + table.lag, 0);
}

/**
 * @param {Job} job
 * @param {number} atMs
 * @param {Sample | undefined} previous
 * @returns {Sample}
 */
function sample(job, atMs, previous) {
  const lag = totalLag(job);
  if (job.state === "bootstrapping") {
    return { atMs, lag, records: null, throughput: job.progress?.rows_per_second ?? null };
  }
  const { records } = job;
  const throughput =
    typeof previous?.records === "number" && records >= previous.records
      ? Math.round(((records - previous.records) * 1000) / (atMs - previous.atMs))
      : null;
  return { atMs, lag, records, throughput };
}
