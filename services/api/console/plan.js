// A plan as a graph of operators, with the details of the chosen one below.

/** @import { Cell } from "./plan-layout.js" */
/** @import { Operator, OperatorState, Plan } from "./types.js" */
import { html, patch, svg } from "./dom.js";
import { bytes, counted, exact, moment, rounded } from "./format.js";
import { layOut } from "./plan-layout.js";
import { facts } from "./widgets.js";

const BOX = { width: 148, height: 68 };
const GAP = { x: 30, y: 14 };
/** A graph that would have to shrink further than this scrolls instead. */
const SMALLEST_SCALE = 0.8;

export class PlanGraph {
  element = html("div", { class: "plan" });
  /** @type {Map<number, OperatorState>} */
  #states = new Map();
  /** @type {Operator | undefined} */
  #chosen;
  #operators;
  #slots;

  /** @param {Plan} plan */
  constructor({ operators }) {
    this.#operators = operators;
    this.#slots = layOut(operators);
    this.#render();
  }

  /** @param {OperatorState[]} states */
  update(states) {
    this.#states = new Map(states.map((state) => [state.id, state]));
    const [largest] = states.filter((state) => state.bytes > 0).sort((a, b) => b.bytes - a.bytes);
    this.#chosen ??= this.#operators.find(({ id }) => id === largest?.id);
    this.#render();
  }

  #render() {
    const shown = this.#chosen ?? this.#operators.find(({ stores }) => stores);
    const width = Math.max(0, ...this.#slots.map(left)) + BOX.width;
    const height = Math.max(0, ...this.#slots.map(top)) + BOX.height;
    const edges = this.#slots.flatMap((slot) =>
      slot.inputs.map((input) => edge(input, slot, slot.operator === null)),
    );
    const boxes = this.#slots.map(
      (slot) =>
        slot.operator &&
        svg(
          "foreignObject",
          { x: left(slot), y: top(slot), ...BOX },
          this.#box(slot.operator, slot.operator === shown),
        ),
    );
    const style = { maxWidth: `${width}px`, minWidth: `${width * SMALLEST_SCALE}px` };
    patch(
      this.element,
      html(
        "div",
        { class: "scrolls" },
        svg("svg", { viewBox: `0 0 ${width} ${height}`, style }, edges, boxes),
      ),
      shown && details(shown, this.#states.get(shown.id)),
    );
  }

  /**
   * @param {Operator} operator
   * @param {boolean} isShown
   */
  #box(operator, isShown) {
    const state = this.#states.get(operator.id);
    const size = state
      ? `${counted(state.rows, "row", rounded)} · ${bytes(state.bytes)}`
      : growth(operator);
    return html(
      "button",
      {
        type: "button",
        class: operator.stores ? "operator stateful" : "operator",
        title: operator.detail,
        "aria-pressed": String(isShown),
        onclick: () => {
          this.#chosen = operator;
          this.#render();
        },
      },
      html("strong", {}, operator.kind, state?.late_rows ? lateMark(state.late_rows) : null),
      html("span", { class: "muted" }, operator.detail),
      operator.stores && html("span", { class: "size" }, size),
    );
  }
}

/** @param {number} rows */
function lateMark(rows) {
  return html("span", { class: "late" }, ` ${rounded(rows)} late`);
}

/** @param {Cell} cell */
function left({ column }) {
  return column * (BOX.width + GAP.x);
}

/** @param {Cell} cell */
function top({ row }) {
  return row * (BOX.height + GAP.y);
}

/**
 * @param {Cell} from
 * @param {Cell} to
 * @param {boolean} passesThrough Whether `to` is an empty slot, which the edge crosses.
 */
function edge(from, to, passesThrough) {
  const [fromY, toY] = [from, to].map((cell) => top(cell) + BOX.height / 2);
  const bend = left(to) - GAP.x * 0.6;
  const curve = `M${left(from) + BOX.width},${fromY} C${bend},${fromY} ${bend},${toY} ${left(to) - 5},${toY} h5`;
  const arrowhead = "m-5,-4 l5,4 l-5,4";
  return svg("path", { d: `${curve} ${passesThrough ? `h${BOX.width}` : arrowhead}` });
}

/** @param {Operator} operator */
function growth({ unbounded }) {
  return unbounded ? "grows without bound" : "bounded";
}

/**
 * @param {Operator} operator
 * @param {OperatorState | undefined} state
 */
function details(operator, state) {
  const hotKeys = (state?.hot_keys ?? []).map(({ key, changes }) =>
    html("span", { class: "chip" }, html("code", {}, key), ` ≥ ${counted(changes, "change")}`),
  );
  return html(
    "div",
    { class: "details", role: "group", "aria-label": "Chosen operator" },
    html(
      "p",
      {},
      html("strong", {}, `#${operator.id} ${operator.kind} `),
      html("code", {}, operator.detail),
    ),
    facts("stacked", {
      Output: operator.changelog,
      "Shuffle key": operator.shuffle_key?.join(", "),
      "Upsert key": operator.upsert_key?.join(", "),
      Stores: operator.stores ? `${operator.stores}; ${growth(operator)}` : "nothing",
      State: operator.stores && state && `${counted(state.rows, "row")}, ${bytes(state.bytes)}`,
      Watermark: state?.watermark && moment(state.watermark),
      "Late rows": state && (state.watermark || state.late_rows > 0) && exact(state.late_rows),
      "Hot keys": hotKeys.length > 0 && hotKeys,
    }),
  );
}
