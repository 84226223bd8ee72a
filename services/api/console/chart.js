// One measure over the last minutes, as an area chart.

/** @import { Sample } from "./samples.js" */
import { html, svg } from "./dom.js";
import { duration, exact, rounded } from "./format.js";

const SPAN_STEP_MS = 60_000;
/** Samples further apart than this are not joined: nothing is known of the time between. */
const GAP_MS = 5000;
const SIZE = 100;

/**
 * @param {Sample[]} samples
 * @param {"throughput" | "lag"} measure
 * @param {string} unit
 */
export function chart(samples, measure, unit) {
  const nowMs = samples.at(-1)?.atMs ?? 0;
  const ageMs = nowMs - (samples[0]?.atMs ?? 0);
  const spanMs = Math.max(1, Math.ceil(ageMs / SPAN_STEP_MS)) * SPAN_STEP_MS;
  const peak = Math.max(0, ...samples.map((sample) => sample[measure] ?? 0));
  const top = roundUp(peak);

  /** @param {Sample} sample */
  const x = (sample) => (SIZE * (1 - (nowMs - sample.atMs) / spanMs)).toFixed(2);
  /** @param {Sample} sample */
  const y = (sample) => (SIZE * (1 - (sample[measure] ?? 0) / top)).toFixed(2);
  const shapes = unbrokenRuns(samples.filter((sample) => sample[measure] !== null)).flatMap(
    (run) => {
      const points = run.map((sample) => `${x(sample)},${y(sample)}`);
      const baseline = run.map((sample) => `${x(sample)},${SIZE}`).reverse();
      return [
        svg("polygon", { points: [...points, ...baseline].join(" ") }),
        svg("polyline", { points: points.join(" ") }),
      ];
    },
  );

  const latest = html("strong", {}, exact(samples.at(-1)?.[measure]));
  const description = `${measure} over the last ${duration(spanMs)}, at most ${exact(peak)} ${unit}`;
  return html(
    "figure",
    { class: `chart ${measure}` },
    html("figcaption", {}, latest, ` ${unit}`),
    axis("y", [top, top / 2, 0].map(rounded)),
    svg(
      "svg",
      { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img" },
      svg("title", {}, description),
      [0, SIZE / 2, SIZE].map((level) => svg("line", { x2: SIZE, y1: level, y2: level })),
      shapes,
    ),
    axis("x", [`${duration(spanMs)} ago`, "now"]),
  );
}

/**
 * @param {"x" | "y"} direction
 * @param {string[]} labels
 */
function axis(direction, labels) {
  const ticks = labels.map((label) => html("span", {}, label));
  return html("div", { class: `axis ${direction}`, "aria-hidden": "true" }, ticks);
}

/**
 * A round number that is at least `value`, and whose half is whole.
 * @param {number} value
 */
function roundUp(value) {
  const step = 2 * 10 ** Math.floor(Math.log10(Math.max(value / 2, 1)));
  return Math.max(Math.ceil(value / step), 1) * step;
}

/** @param {Sample[]} samples */
function unbrokenRuns(samples) {
  /** @type {Sample[][]} */
  const runs = [];
  let previousMs = -Infinity;
  for (const sample of samples) {
    if (sample.atMs - previousMs > GAP_MS) runs.push([]);
    runs.at(-1)?.push(sample);
    previousMs = sample.atMs;
  }
  return runs;
}
