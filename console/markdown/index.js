// Draws Markdown, and draws again only the blocks that changed, so that a growing answer costs by what was added.

/** @import { Block } from './blocks.js' */
import { copyButton } from '../ui/controls.js'
import { fill, h } from '../ui/dom.js'
import { blocks } from './blocks.js'
import { inline } from './inline.js'

/** What each element's children were drawn from. @type {WeakMap<Element, { block: Block, element: Element }[]>} */
const drawn = new WeakMap()

/** @param {string} text @param {HTMLElement} [element] The result of an earlier call, which is then updated. */
export function markdown(text, element = h('div', { class: 'markdown' })) {
  patch(element, blocks(text))
  return element
}

/** @param {Block} block */
const shape = ({ tag, attributes, children }) => `${tag} ${!children} ${JSON.stringify(attributes)}`

/** @param {Element} parent @param {Block[]} wanted */
function patch(parent, wanted) {
  const before = drawn.get(parent) ?? []
  const after = wanted.map((block, at) => {
    const old = before.at(at)
    const fits = old && shape(old.block) === shape(block)
    if (fits && old.block.source === block.source) return old
    const element = fits ? old.element : create(block)
    if (block.children) patch(element, block.children())
    else fill(element, block.verbatim ? block.source : inline(block.source))
    if (!old) parent.append(element)
    else if (!fits) old.element.replaceWith(element)
    return { block, element }
  })
  for (const { element } of before.slice(wanted.length)) element.remove()
  drawn.set(parent, after)
}

/** @param {Block} block */
function create({ tag, attributes }) {
  const element = h(tag, attributes)
  if (tag === 'figure') {
    const copy = copyButton('Copy code', () => element.querySelector('pre')?.textContent ?? '')
    element.append(h('figcaption', {}, attributes?.['data-language'] || 'text', copy))
  }
  return element
}
