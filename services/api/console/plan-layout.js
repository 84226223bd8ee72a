// Places a plan's operators on a grid, with data flowing from left to right.

/** @import { Operator } from "./types.js" */

/** @typedef {{column: number, row: number}} Cell Rows may be fractional. */
/** @typedef {Cell & {operator: Operator | null, inputs: Slot[]}} Slot */

/**
 * An edge that skips columns gets an empty slot in each, so that it never passes under a box.
 * @param {Operator[]} operators Each comes after its inputs.
 * @returns {Slot[]}
 */
export function layOut(operators) {
  /** @type {Map<number, Slot>} */
  const byId = new Map();
  /** @type {Slot[]} */
  const slots = [];

  /** @type {(slot: Slot, column: number) => Slot} */
  const extendTo = (slot, column) => {
    if (slot.column === column) return slot;
    const lane = { column: slot.column + 1, row: 0, operator: null, inputs: [slot] };
    slots.push(lane);
    return extendTo(lane, column);
  };

  for (const operator of operators) {
    const sources = operator.inputs.flatMap((id) => byId.get(id) ?? []);
    const column = Math.max(-1, ...sources.map((source) => source.column)) + 1;
    const inputs = sources.map((source) => extendTo(source, column - 1));
    const slot = { column, row: 0, operator, inputs };
    byId.set(operator.id, slot);
    slots.push(slot);
  }

  const lastColumn = Math.max(...slots.map((slot) => slot.column));
  const columns = Array.from({ length: lastColumn + 1 }, (_, column) =>
    slots.filter((slot) => slot.column === column),
  );
  // Branches of one operator can leave it in either order, and one order often crosses less.
  const mirrored = columns.map((column, index) => (index > 0 ? column.toReversed() : column));
  arrange(arrange(mirrored) < arrange(columns) ? mirrored : columns);
  return slots;
}

/**
 * Assigns every row, and gives the number of edges that cross.
 * @param {Slot[][]} columns
 */
function arrange(columns) {
  let crossings = 0;
  for (const column of columns) {
    assignRows(column);
    const edges = column.flatMap(({ inputs, row }) =>
      inputs.map((from) => ({ from: from.row, to: row })),
    );
    for (const a of edges) crossings += edges.filter((b) => a.from < b.from && a.to > b.to).length;
  }
  return crossings;
}

/**
 * Puts each slot level with the middle of its inputs, or as near as its neighbours allow.
 * @param {Slot[]} column
 */
function assignRows(column) {
  for (const slot of column) {
    slot.row = slot.inputs.reduce((sum, input) => sum + input.row / slot.inputs.length, 0);
  }
  let firstFree = 0;
  for (const slot of column.toSorted((a, b) => a.row - b.row)) {
    slot.row = Math.max(slot.row, firstFree);
    firstFree = slot.row + 1;
  }
}
