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
  for (let column = 0; column <= lastColumn; column++) {
    assignRows(slots.filter((slot) => slot.column === column));
  }
  return slots;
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
