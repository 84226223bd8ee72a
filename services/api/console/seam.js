// Each partition as a bar of offsets: history, the seam, what was applied live, and the lag.

/** @import { Outlier, Partition, Table } from "./types.js" */
import { html } from "./dom.js";
import { duration, exact, moment } from "./format.js";
import { dataTable, facts } from "./widgets.js";

const LEGEND = { history: "History", seam: "Seam", applied: "Applied live", behind: "Lag" };
const COLUMNS = [
  { label: "Partition" },
  { label: "Offsets", class: "wide" },
  ...["Seam", "Position", "End", "Lag"].map((label) => ({ label, class: "number" })),
];
const TIMED_COLUMNS = [...COLUMNS, { label: "Watermark (UTC)", class: "number" }];

/** @param {Table[]} tables */
export function seamPictures(tables) {
  const legend = Object.entries(LEGEND).map(([part, label]) =>
    html("li", {}, html("span", { class: part }), label),
  );
  return [html("ul", { class: "legend" }, legend), ...tables.map(tablePicture)];
}

/** @param {Table} table */
function tablePicture(table) {
  const longest = Math.max(1, ...table.partitions.map(({ end }) => end));
  const holder = table.holding_partition ?? null;
  const isTimed = holder !== null || Boolean(table.watermark);
  const rows = table.partitions.map((partition) => [
    String(partition.partition),
    offsetBar(partition, longest, table.history ? "the lake" : "the topic's history"),
    ...[partition.seam, partition.position, partition.end, partition.lag].map(exact),
    ...(isTimed ? [moment(partition.watermark)] : []),
  ]);
  return html(
    "div",
    { class: "source" },
    html(
      "div",
      { class: "row" },
      html("h3", {}, table.name),
      facts("inline", {
        Lake: table.history,
        Snapshot: table.snapshot,
        Topic: table.topic,
        "History rows": exact(table.history_rows),
        "Duplicates skipped": table.duplicate_rows > 0 && exact(table.duplicate_rows),
        "Offsets not in the lake": table.missing_offsets > 0 && exact(table.missing_offsets),
        "Bad records skipped": table.skipped_records > 0 && exact(table.skipped_records),
        Watermark: isTimed && (table.watermark ? moment(table.watermark) : "none yet"),
        "Held back by": holder !== null && rows.length > 1 && `partition ${holder}`,
      }),
    ),
    table.outlier && outlierNotice(table.outlier),
    rows.length > 0 &&
      dataTable(`Partitions of ${table.name}`, isTimed ? TIMED_COLUMNS : COLUMNS, rows),
  );
}

/** @param {Outlier} outlier */
function outlierNotice({ partition, offset, ahead_ms }) {
  return html(
    "p",
    { class: "notice warning" },
    `Offset ${exact(offset)} of partition ${partition} put the watermark ${duration(ahead_ms)} ahead of its Kafka timestamp. The rows after it may all be late.`,
  );
}

/**
 * @param {Partition} partition
 * @param {number} longest The table's largest end offset, which fills the width.
 * @param {string} origin
 */
function offsetBar({ seam, position, end, lag }, longest, origin) {
  const applied = position - seam;
  const label = `Below offset ${exact(seam)} from ${origin}, ${exact(applied)} applied live, ${exact(lag)} behind`;
  /** @type {(part: string, offsets: number) => HTMLElement} */
  const stretch = (part, offsets) =>
    html("span", { class: part, hidden: offsets <= 0, style: { flexGrow: offsets } });
  return html(
    "div",
    {
      class: "offsets",
      role: "img",
      title: label,
      style: { width: `${(100 * end) / longest}%` },
    },
    stretch("history", seam),
    html("span", { class: "seam" }),
    stretch("applied", applied),
    stretch("behind", lag),
  );
}
