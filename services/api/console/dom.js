// Builds and updates the page. A string always becomes a text node: nothing is parsed as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Child | Child[]} Children */
/**
 * Attributes, except that `on...` is an event handler and `style` a record of CSS properties.
 * @typedef {Record<string, string | number | boolean | null | undefined
 *   | Record<string, string | number> | ((event: never) => unknown)>} Properties
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Properties} [properties]
 * @param {Children[]} children
 */
export function html(tag, properties = {}, ...children) {
  return fill(document.createElement(tag), properties, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Properties} [properties]
 * @param {Children[]} children
 */
export function svg(tag, properties = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);
}

/**
 * An element of index.html.
 * @param {string} selector
 */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Makes `parent` show `children`, reusing the nodes that it has, so that focus, selection and
 * scrolling survive a refresh. Of the handlers, only `onclick` may differ between refreshes.
 * @param {Element} parent
 * @param {Children[]} children
 */
export function patch(parent, ...children) {
  const present = [...parent.childNodes];
  const wanted = toNodes(children);
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (isStyled(old) && isStyled(node)) patchElement(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
  for (const surplus of present.slice(wanted.length)) surplus.remove();
}

/**
 * @param {HTMLElement | SVGElement} old
 * @param {HTMLElement | SVGElement} fresh
 */
function patchElement(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The content security policy forbids the style attribute, but not the style object.
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  patch(old, [...fresh.childNodes]);
}

/** @param {Node} node */
function isStyled(node) {
  return node instanceof HTMLElement || node instanceof SVGElement;
}

/**
 * @template {HTMLElement | SVGElement} Filled
 * @param {Filled} element
 * @param {Properties} properties
 * @param {Children[]} children
 */
function fill(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (value === false || value === null || value === undefined) continue;
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (typeof value === "object") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of toNodes(children)) element.append(node);
  return element;
}

/** @param {Children[]} children */
function toNodes(children) {
  return children.flat().flatMap((child) => {
    if (!child) return [];
    return typeof child === "string" ? new Text(child) : child;
  });
}
