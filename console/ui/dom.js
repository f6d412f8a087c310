// Builds the page. A string is always a text node: nothing in the console parses markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes] A function under `onclick` and the like is a listener.
 * @param {(Child | Child[])[]} children
 */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children)

/** @param {string} tag @param {Attributes} [attributes] @param {(Child | Child[])[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children)

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {(Child | Child[])[]} children */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(name.slice(2), value)
    else if (value === true) element.setAttribute(name, '')
    else if (value !== false && value != null) element.setAttribute(name, `${value}`)
  }
  return fill(element, ...children)
}

/** Replaces an element's children. @template {Element} E @param {E} element @param {(Child | Child[])[]} children */
export function fill(element, ...children) {
  element.replaceChildren()
  for (const child of children.flat()) if (child) element.append(child)
  return element
}

/**
 * Gives an element these children, and moves none that is in its place already, so that focus and selection survive.
 * @param {Element} element @param {Node[]} children
 */
export function arrange(element, children) {
  const wanted = new Set(children)
  for (const child of Array.from(element.childNodes)) if (!wanted.has(child)) child.remove()
  let next = element.firstChild
  for (const child of children) {
    if (child === next) next = next.nextSibling
    else element.insertBefore(child, next)
  }
}

/**
 * Runs `change`, which rebuilds `element`, and gives the focus back to the link or button that took its holder's place.
 * @param {Element} element @param {() => void} change
 */
export function keepingFocus(element, change) {
  const nameOf = (/** @type {Element} */ it) => it.getAttribute('aria-label') ?? it.getAttribute('href') ?? it.textContent
  const held = element.contains(document.activeElement) ? document.activeElement : null
  change()
  if (!held) return
  const heir = [...element.querySelectorAll(held.localName)].find((other) => nameOf(other) === nameOf(held))
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true })
}

/**
 * Returns a function that has `paint` run soon, once however often it is called. After a costly paint it rests for
 * longer, so that painting never takes more than about a quarter of the main thread.
 * @param {() => void} paint
 */
export function paced(paint) {
  let [due, restUntil] = [false, 0]
  const run = () => {
    const started = performance.now()
    due = false
    paint()
    restUntil = started + 4 * (performance.now() - started)
  }
  return () => {
    if (!due) setTimeout(() => requestAnimationFrame(run), restUntil - performance.now())
    due = true
  }
}
