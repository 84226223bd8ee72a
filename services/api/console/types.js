// The shapes of the server's answers. A key limited to some views gets none of the optional parts.

/**
 * @typedef {object} Problem
 * @property {string} code
 * @property {string} message
 * @property {string | null} [hint]
 * @property {number | null} [line] Counted from 1.
 * @property {number | null} [column] Counted from 1, in code points.
 */

/**
 * @typedef {object} Job
 * @property {string} name
 * @property {"bootstrapping" | "catching_up" | "live" | "paused" | "failed"} state
 * @property {Problem | null} [error]
 * @property {string[]} [warnings]
 * @property {Progress | null} progress
 * @property {number | null} staleness_ms
 * @property {number} records Applied so far, history included.
 * @property {Change | null} [change]
 * @property {Checkpoint | null} [checkpoint] The newest one.
 * @property {boolean} [is_owner] Whether this replica bootstraps and checkpoints the job.
 * @property {Table[]} [tables]
 * @property {View[]} views
 * @property {OperatorState[]} [operators]
 */

/**
 * @typedef {object} Change A changed script that has not taken over yet.
 * @property {Job["state"]} state
 * @property {Problem | null} [error]
 * @property {Progress | null} progress
 */

/**
 * @typedef {object} Checkpoint
 * @property {number} number
 * @property {number} age_ms
 * @property {number} bytes
 * @property {number} uploaded_bytes What earlier checkpoints did not already hold.
 */

/**
 * @typedef {object} Progress
 * @property {string} phase
 * @property {number} rows
 * @property {number | null} total_rows
 * @property {number | null} fraction
 * @property {number | null} rows_per_second
 * @property {number | null} seconds_left
 */

/**
 * @typedef {object} Table
 * @property {string} name
 * @property {string | null} topic
 * @property {string | null} history
 * @property {string | null} snapshot
 * @property {number} history_rows
 * @property {number} duplicate_rows
 * @property {number} missing_offsets
 * @property {number} skipped_records
 * @property {number} lag
 * @property {Partition[]} partitions
 * @property {string | null} watermark The least of its partitions'.
 * @property {number | null} holding_partition The partition with the least watermark.
 * @property {Outlier | null} outlier
 */

/**
 * @typedef {object} Outlier A record that put the watermark far ahead of its Kafka timestamp.
 * @property {number} partition
 * @property {number} offset
 * @property {number} ahead_ms
 */

/**
 * @typedef {object} Partition
 * @property {number} partition
 * @property {number} seam The first offset read live.
 * @property {number} position The next offset to apply.
 * @property {number} end
 * @property {number} lag
 * @property {string | null} watermark
 */

/**
 * @typedef {object} View
 * @property {string} name
 * @property {string | null} comment
 * @property {{name: string, type: string, comment: string | null}[]} columns
 * @property {string[] | null} key
 * @property {string[][]} indexes
 * @property {number | null} rows
 */

/**
 * @typedef {object} OperatorState
 * @property {number} id
 * @property {number} rows
 * @property {number} bytes
 * @property {{key: string, changes: number}[]} hot_keys
 * @property {number} late_rows
 * @property {string | null} watermark
 */

/**
 * @typedef {object} Plan
 * @property {string} text
 * @property {string[]} [warnings]
 * @property {Operator[]} operators Each comes after its inputs.
 */

/**
 * @typedef {object} Operator
 * @property {number} id
 * @property {string} kind
 * @property {string} detail
 * @property {number[]} inputs
 * @property {string[] | null} shuffle_key
 * @property {string} changelog
 * @property {string[] | null} upsert_key
 * @property {string | null} stores
 * @property {boolean} unbounded
 */

/**
 * @typedef {object} Answer
 * @property {Record<string, unknown>[]} rows Their numbers are `Numeral`s.
 * @property {boolean} truncated
 * @property {string | null} next_cursor
 * @property {number | null} staleness_ms
 */

/**
 * @typedef {object} Page A screen of the console.
 * @property {string} title
 * @property {string} section The navigation link that it belongs to.
 * @property {HTMLElement} element
 * @property {(jobs: Job[]) => void} [update] Called with every fresh status.
 */

export {};
