// Typed access to the page. Text only ever reaches it as text nodes.

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 * @returns {T}
 */
export function find(selector, type, within = document) {
  const element = within.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`${selector} is not a ${type.name}`);
  return element;
}

/**
 * Leaves the same text alone, so that a live region does not repeat itself.
 * @param {Element} element
 * @param {string} text
 */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Writes a message, and scrolls to it if it is out of view.
 * @param {Element} element
 * @param {string} text
 */
export function tell(element, text) {
  write(element, text);
  if (text) element.scrollIntoView({ block: "nearest" });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 */
export function create(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

let offeredUrl = "";

/**
 * @param {Blob} file
 * @param {string} name
 */
export function download(file, name) {
  URL.revokeObjectURL(offeredUrl);
  offeredUrl = URL.createObjectURL(file);
  create("a", { href: offeredUrl, download: name }).click();
}
