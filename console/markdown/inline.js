// Markdown within a block: code, links and emphasis. HTML is text like any other.

import { h } from '../ui/dom.js'

const MOST_OPEN = 12
const SAFE_LINK = /^(https?:\/\/|mailto:)/i

const ESCAPE = /\\(?<escaped>[!-/:-@[-`{-~])/
const CODE = /(?<!`)(?<ticks>`+)(?!`)(?<code>[^]*?[^`])\k<ticks>(?!`)/
const LINK = /!?\[(?<label>[^[\]]*)\]\((?<target>(?:[^\s()]|\([^\s()]*\))+)(?: "[^"]*")?\)/
const ADDRESS = /<(?<angled>https?:\/\/[^\s<>]+)>|(?<bare>https?:\/\/(?:[^\s<>()]|\([^\s<>()]*\))+(?<![.,;:!?'"*_~\]]))/
const MARKS = /(?<marks>\*+|_+|~~)/
const SYNTAX = new RegExp([ESCAPE, CODE, LINK, ADDRESS, MARKS].map(({ source }) => source).join('|'), 'g')

/** @typedef {{ marks: string, at: number }} Opener Marks that wait for their match, and their place among the nodes. */

/** @param {string} text */
export function inline(text) {
  /** @type {(Node | string)[]} */
  const nodes = []
  /** @type {Opener[]} */
  const openers = []
  let at = 0
  for (const { 0: whole, index, groups = {} } of text.matchAll(SYNTAX)) {
    nodes.push(text.slice(at, index))
    at = index + whole.length
    if (groups.marks) emphasise(whole, text[index - 1], text[at], nodes, openers)
    else nodes.push(span(whole, groups))
  }
  return [...nodes, text.slice(at)]
}

/**
 * Takes a run of marks: it closes what it can, and the rest may open something. Marks that never match stay as text.
 * @param {string} marks @param {string | undefined} before @param {string | undefined} after
 * @param {(Node | string)[]} nodes @param {Opener[]} openers
 */
function emphasise(marks, before, after, nodes, openers) {
  const touches = (/** @type {string | undefined} */ inner, /** @type {string | undefined} */ outer) =>
    marks.length <= 3 && /\S/.test(inner ?? '') && !(marks[0] === '_' && /[\p{L}\p{N}]/u.test(outer ?? ''))
  const [opens, closes] = [touches(after, before), touches(before, after)]
  // Between two letters, as in `*a**b**c*`, one mark does not pair with two.
  const pairs = (/** @type {Opener} */ opener) => opener.marks[0] === marks[0] && !(opens && opener.marks.length + marks.length === 3)

  for (let found; closes && (found = openers.findLastIndex(pairs)) >= 0; ) {
    const [opener] = openers.splice(found)
    const used = Math.min(2, marks.length, opener.marks.length)
    nodes.push(h(marks[0] === '~' ? 'del' : used === 2 ? 'strong' : 'em', {}, nodes.splice(opener.at + 1)))
    nodes[opener.at] = opener.marks = opener.marks.slice(used)
    if (opener.marks) openers.push(opener)
    marks = marks.slice(used)
  }
  if (marks && opens && openers.length < MOST_OPEN) openers.push({ marks, at: nodes.length })
  nodes.push(marks)
}

/** @param {string} whole @param {Record<string, string>} groups @returns {Node | string} */
function span(whole, { escaped, code, label, target, angled, bare }) {
  if (escaped) return escaped
  if (code) return h('code', {}, code.replace(/^ ([^]+) $/, '$1'))
  // An image is a link too: loading it would tell another host what a prompt made the model put in its address.
  if (target) return SAFE_LINK.test(target) ? link(target, label ? inline(label) : [target]) : whole
  return link(angled ?? bare, [angled ?? bare])
}

/** @param {string} href @param {(Node | string)[]} children */
function link(href, children) {
  const anchor = h('a', { href, title: href, target: '_blank', rel: 'noopener noreferrer' }, children)
  // An address in a label must not lead somewhere else than the link around it.
  for (const inner of anchor.querySelectorAll('a')) inner.replaceWith(...inner.childNodes)
  return anchor
}
