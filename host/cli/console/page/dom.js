// Building the page. Whatever is given as a child becomes a text node: no string is ever parsed as
// markup, and the Content-Security-Policy would refuse it if one were. Characters that would hide
// or reorder text become escapes here, so no view can forget that.

import { escaped } from "./bytes.js";

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: never) => void)>} Attributes */

const SVG_TAGS = new Set(["svg", "g", "path", "text", "line", "defs", "marker"]);
const HANDLERS = ["onclick", "onsubmit", "onchange", "ontoggle"];

/**
 * An element. `key` marks it as the same one from one `patch` to the next.
 * @param {string} name A tag and its classes, such as `div.card.wide`.
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  for (const [attribute, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(attribute)) Reflect.set(element, attribute, value);
    else if (value === false || value === null || value === undefined) continue;
    else setAttribute(element, attribute === "key" ? "data-key" : attribute, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * Makes `parent` hold `children`, changing only what differs. So focus, scroll positions, selected
 * text and opened details outlast each second's update.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.children]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  const keyed = new Map([...parent.children].map((old) => [keyOf(old), old]));

  let cursor = parent.firstChild;
  for (const next of wanted) {
    const fits = cursor && !keyOf(cursor) && cursor.nodeName === next.nodeName;
    const old = keyOf(next) ? keyed.get(keyOf(next)) : fits && cursor;
    keyed.delete(keyOf(next));
    if (cursor && old === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(old || next, cursor);
    if (old) update(old, next);
  }
  while (cursor) {
    const stale = cursor;
    cursor = cursor.nextSibling;
    stale.remove();
  }
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * A table whose columns from `firstNumber` on hold numbers.
 * @param {string[]} header
 * @param {Child[][]} rows
 */
export function table(header, rows, firstNumber = 1) {
  /** @type {(tag: string, cells: Child[]) => Element} */
  const row = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell, index) => h(index < firstNumber ? tag : `${tag}.number`, {}, cell)),
    );
  return h(
    "table",
    {},
    h("thead", {}, row("th", header)),
    h(
      "tbody",
      {},
      rows.map((cells) => row("td", cells)),
    ),
  );
}

/**
 * Names and their values. A pair that is `false` is left out.
 * @param {([string, Child] | false)[]} pairs
 */
export function facts(pairs) {
  const given = pairs.filter((pair) => pair !== false);
  return h(
    "dl",
    {},
    given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function section(title, ...children) {
  return h("section", { key: title, "aria-label": title }, h("h3", {}, title), ...children);
}

/**
 * @param {Node} old
 * @param {Node} next
 */
function update(old, next) {
  if (!(old instanceof Element && next instanceof Element)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  for (const handler of HANDLERS) Reflect.set(old, handler, Reflect.get(next, handler));
  patch(old, [...next.childNodes]);
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {string} value
 */
function setAttribute(element, name, value) {
  // The policy refuses a `style` attribute, and allows the same through the object model.
  if (name === "style") /** @type {HTMLElement} */ (element).style.cssText = value;
  else element.setAttribute(name, name === "title" ? escaped(value) : value);
}

/** @param {Child[]} children */
function nodes(children) {
  const given = children.flat(2).filter((child) => child || child === 0);
  return given.map((child) => (child instanceof Node ? child : new Text(escaped(String(child)))));
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}
