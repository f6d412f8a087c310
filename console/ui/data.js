// Pages that show data: their frame, their loading, and their tables.

/** @import { Child } from './dom.js' */
/** @import { IconName } from './icons.js' */
import { button, callout } from './controls.js'
import { fill, h, keepingFocus } from './dom.js'
import { count, dateTime, fromNow, reason, UNKNOWN } from './format.js'
import { icon } from './icons.js'

/** @param {{ title: string, about: Child | Child[], actions?: Child[] }} head @param {Child[]} body */
export const page = ({ title, about, actions }, ...body) =>
  h(
    'div',
    { class: 'page' },
    h('header', {}, h('div', {}, h('h1', {}, title), h('p', {}, about)), h('div', { class: 'actions' }, actions)),
    body,
  )

/** @param {string} title @param {Child | Child[]} body @param {Child} [action] */
export const card = (title, body, action) =>
  h('section', { class: 'card', 'aria-label': title }, h('header', {}, h('h2', {}, title), action), body)

/** @param {IconName} name @param {string} title @param {string} text */
export const empty = (name, title, text) => h('div', { class: 'empty' }, icon(name), h('strong', {}, title), h('p', {}, text))

/** @type {Record<string, string>} */
const TONES = { running: 'live', pending: 'live', complete: 'good', completed: 'good', answered: 'good', error: 'danger' }

/** @param {string} text @param {string} [tone] */
export const badge = (text, tone = TONES[text] ?? 'plain') => h('span', { class: `badge ${tone}` }, text)

/** @param {string | null | undefined} time */
export const when = (time) => (time ? h('time', { datetime: time, title: dateTime(time) }, fromNow(time)) : UNKNOWN)

/** @param {string | null | undefined} text */
export const mono = (text) => (text ? h('code', {}, text) : UNKNOWN)

/** A name that may be too long for its cell. @param {string | null} text */
export const clipped = (text) => (text ? h('span', { class: 'clipped', title: text }, text) : UNKNOWN)

/** @param {[label: string, value: Child, note?: Child][]} figures */
export const stats = (figures) =>
  h(
    'dl',
    { class: 'stats' },
    figures.map(([label, value, note]) => h('div', {}, h('dt', {}, label), h('dd', {}, value, note && h('small', {}, note)))),
  )

/** @param {[label: string, value: Child][]} pairs */
export const facts = (pairs) =>
  h('dl', { class: 'facts' }, pairs.flatMap(([label, value]) => [h('dt', {}, label), h('dd', {}, value || UNKNOWN)]))

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[heading: string, cell: (row: Row) => Child | Child[], kind?: 'number' | 'wide' | 'action'][]} columns
 */
export function table(rows, columns) {
  const head = columns.map(([heading, , kind]) => h('th', { scope: 'col', class: kind }, h('span', {}, heading)))
  const line = (/** @type {Row} */ row) =>
    h('tr', {}, columns.map(([heading, cell, kind]) => h('td', { class: kind, 'data-label': heading }, cell(row))))
  return h('div', { class: 'table' }, h('table', {}, h('thead', {}, h('tr', {}, head)), h('tbody', {}, rows.map(line))))
}

/**
 * Shows what `read` returns, and with `everyMs` keeps it fresh while the tab is in sight. If a later read fails, the
 * last data stays, under the error.
 * @template Data
 * @param {{ signal: AbortSignal, everyMs?: number }} options
 * @param {() => Promise<Data>} read
 * @param {(data: Data, refresh: () => Promise<void>) => Child | Child[]} show
 */
export function loader({ signal, everyMs }, read, show) {
  const content = h('div', { class: 'stack' }, h('div', { class: 'skeleton', role: 'status', 'aria-label': 'Loading' }))
  const element = h('div', { class: 'stack' }, content)
  let [latest, timer] = [0, 0]
  const isBeingRead = () => document.hidden || (!getSelection()?.isCollapsed && getSelection()?.containsNode(content, true))
  const poll = () => (isBeingRead() ? schedule() : refresh())
  const schedule = () => void (timer = everyMs && !signal.aborted ? setTimeout(poll, everyMs) : 0)

  async function refresh() {
    clearTimeout(timer)
    const mine = ++latest
    const [result] = await Promise.allSettled([read()])
    if (signal.aborted || mine !== latest) return
    content.previousSibling?.remove()
    if (result.status === 'fulfilled') {
      keepingFocus(content, () => fill(content, show(result.value, refresh)))
    } else {
      content.querySelector('.skeleton')?.remove()
      content.before(callout(reason(result.reason), 'danger', button('Try again', refresh)))
    }
    schedule()
  }
  signal.addEventListener('abort', () => clearTimeout(timer))
  void refresh()
  return { element, refresh }
}

/** Where a paged list stands. */
export class Pager {
  query = { limit: 50, offset: 0 }

  /** @param {number} total @param {() => unknown} refresh */
  controls(total, refresh) {
    const { limit, offset } = this.query
    if (offset === 0 && total <= limit) return null
    const move = (/** @type {number} */ by) => () => {
      this.query.offset += by
      return refresh()
    }
    return h(
      'div',
      { class: 'pager' },
      total > offset && `${count(offset + 1)} to ${count(Math.min(total, offset + limit))} of ${count(total)}`,
      button('Previous', move(-limit), { disabled: offset === 0 }),
      button('Next', move(limit), { disabled: offset + limit >= total }),
    )
  }
}
