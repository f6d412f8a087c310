// Splits Markdown into blocks. It reads the part of CommonMark and GitHub's tables that models write, and any prefix
// of it. The inside of a block is read only when it is asked for, so a block that has not changed costs little.

/**
 * @typedef {object} Block
 * @property {keyof HTMLElementTagNameMap} tag
 * @property {string} source Two blocks with the same tag, attributes and source look the same.
 * @property {Record<string, string>} [attributes]
 * @property {() => Block[]} [children] Without them, the source is the block's text.
 * @property {boolean} [verbatim] Whether that text has no inline syntax.
 */
/** @typedef {(lines: string[], at: number, depth: number) => [Block, next: number] | undefined} Rule */

const DEEPEST = 12
/** A browser lays a run of text out anew whenever it grows, so a long one is cut into pieces of about this size. */
const PIECE = 4096

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *([^\s`]*)/
const HEADING = /^ {0,3}(#{1,6})[ \t]+(.*)/
const RULER = /^ {0,3}([-*_])(?: *\1){2,} *$/
const QUOTE = /^ {0,3}> ?/
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/
const TASK = /^\[([ xX])\] /
const ALIGNMENT = /^:?-+:?$/

/** @param {string} text @param {number} [depth] */
export function blocks(text, depth = 0) {
  const lines = text.split(/\r?\n/)
  /** @type {Block[]} */
  const found = []
  for (let at = 0; at < lines.length; ) {
    if (!lines[at].trim()) {
      at++
      continue
    }
    const [block, next] = blockAt(lines, at, depth)
    found.push(block)
    at = next
  }
  return found
}

/** @param {string[]} lines @param {number} at @param {number} depth @returns {[Block, next: number]} */
function blockAt(lines, at, depth) {
  for (const rule of depth < DEEPEST ? [code, heading, ruler, quote, list, table] : []) {
    const match = rule(lines, at, depth)
    if (match) return match
  }
  return paragraph(lines, at)
}

/** The first line from `at` on that fails the test. @param {string[]} lines @param {number} at @param {(line: string, at: number) => unknown} test */
function past(lines, at, test) {
  while (at < lines.length && test(lines[at], at)) at++
  return at
}

/** @param {string} line */
const indentOf = (line) => line.length - line.trimStart().length
/** @param {string} line @param {number} most */
const outdent = (line, most) => line.slice(Math.min(most, indentOf(line)))
/** @param {string} line */
const opensBlock = (line) => [FENCE, HEADING, RULER, QUOTE, ITEM].some((start) => start.test(line))

/** @param {Block['tag']} tag @param {string} source @param {Partial<Block>} [more] @returns {Block} */
function leaf(tag, source, more = {}) {
  return source.length <= PIECE ? { tag, source, ...more } : { tag, source, ...more, children: () => pieces(source, more.verbatim) }
}

/** Cuts after a line if it can, and else after a word. @param {string} text @param {boolean} [verbatim] */
function pieces(text, verbatim) {
  /** @type {Block[]} */
  const found = []
  for (let at = 0; at < text.length; ) {
    let source = text.slice(at, at + PIECE)
    if (at + PIECE < text.length) {
      const end = source.lastIndexOf('\n') + 1 || source.lastIndexOf(' ') + 1
      source = end ? source.slice(0, end) : source.replace(/[\ud800-\udbff]$/, '')
    }
    found.push({ tag: 'span', source, verbatim, attributes: { class: 'piece' } })
    at += source.length
  }
  return found
}

/** @param {string[]} lines @param {number} at @returns {[Block, number]} */
function paragraph(lines, at) {
  // Only a list that starts at 1 may cut in: a sentence can wrap just before a year.
  const goesOn = (/** @type {string} */ line) => !opensBlock(line) || Number(ITEM.exec(line)?.[2]) > 1
  const end = past(lines, at + 1, (line, next) => line.trim() && goesOn(line) && !alignments(lines, next))
  return [leaf('p', lines.slice(at, end).join('\n').trim()), end]
}

/** @type {Rule} */
function code(lines, at) {
  const [, indent, fence, language] = FENCE.exec(lines[at]) ?? []
  if (!fence) return
  const closes = (/** @type {string} */ line) =>
    line.includes(fence) && indentOf(line) < indent.length + 4 && !line.replaceAll(fence[0], '').trim()
  const end = past(lines, at + 1, (line) => !closes(line))
  const source = lines.slice(at + 1, end).map((line) => outdent(line, indent.length)).join('\n')
  const pre = leaf('pre', source, { verbatim: true })
  return [{ tag: 'figure', source, attributes: { 'data-language': language }, children: () => [pre] }, end + 1]
}

/** @type {Rule} */
function heading(lines, at) {
  const [, marks, text] = HEADING.exec(lines[at]) ?? []
  // The page's own title is the only h1.
  const tags = /** @type {const} */ (['h2', 'h3', 'h4', 'h5', 'h6', 'h6'])
  if (marks) return [leaf(tags[marks.length - 1], text.trim().replace(/ #+$/, '')), at + 1]
}

/** @type {Rule} */
function ruler(lines, at) {
  if (RULER.test(lines[at])) return [{ tag: 'hr', source: '' }, at + 1]
}

/** @type {Rule} */
function quote(lines, at, depth) {
  const end = past(lines, at, (line) => QUOTE.test(line))
  const source = lines.slice(at, end).map((line) => line.replace(QUOTE, '')).join('\n')
  if (end > at) return [{ tag: 'blockquote', source, children: () => blocks(source, depth + 1) }, end]
}

/** @type {Rule} */
function list(lines, start, depth) {
  const first = ITEM.exec(lines[start])
  if (!first) return
  /** @type {Block[]} */
  const items = []
  let at = start
  for (let item; (item = ITEM.exec(lines[at] ?? '')) && !item[2] === !first[2] && !RULER.test(lines[at]); ) {
    const [{ length: width }, { length: indent }] = item
    // Models often indent by less than the marker's width, so two spaces are enough.
    const belongs = (/** @type {string} */ line, /** @type {number} */ next) =>
      !line.trim() || line[0] === '\t' || indentOf(line) >= indent + 2 || (lines[next - 1].trim() && !opensBlock(line))
    const end = past(lines, at + 1, belongs)
    const text = [lines[at].slice(width), ...lines.slice(at + 1, end).map((line) => outdent(line, width))].join('\n')
    const source = text.replace(TASK, (_, mark) => (mark === ' ' ? '☐ ' : '☑ '))
    items.push({ tag: 'li', source, children: () => blocks(source, depth + 1) })
    at = end
  }
  const source = lines.slice(start, at).join('\n')
  return [{ tag: first[2] ? 'ol' : 'ul', source, attributes: first[2] ? { start: first[2] } : {}, children: () => items }, at]
}

/** @param {string} line */
const cells = (line) =>
  line.trim().replace(/^\||(?<!\\)\|$/g, '').split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll('\\|', '|'))

/** How each column is aligned, if a table begins at this line. @param {string[]} lines @param {number} at */
function alignments(lines, at) {
  if (!lines[at].includes('|') || !lines[at + 1]?.includes('|')) return
  const marks = cells(lines[at + 1])
  if (!marks.every((mark) => ALIGNMENT.test(mark)) || marks.length !== cells(lines[at]).length) return
  return marks.map((mark) => (mark.endsWith(':') ? (mark.startsWith(':') ? 'center' : 'right') : 'left'))
}

/** @type {Rule} */
function table(lines, at) {
  const columns = alignments(lines, at)
  if (!columns) return
  const end = past(lines, at + 2, (line) => line.includes('|'))
  /** @param {string} line @param {'th' | 'td'} tag @returns {Block} */
  const row = (line, tag) => ({
    tag: 'tr',
    source: `${columns} ${line}`,
    children: () => cells(line).map((cell, column) => leaf(tag, cell, { attributes: { class: columns[column] ?? 'left' } })),
  })
  const children = () => [row(lines[at], 'th'), ...lines.slice(at + 2, end).map((line) => row(line, 'td'))]
  return [{ tag: 'table', source: lines.slice(at, end).join('\n'), children }, end]
}
