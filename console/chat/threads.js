// The list of threads in the sidebar.

/** @import { Turnd } from '../../client/index.js' */
/** @import { Thread } from '../../client/types.js' */
import { currentRoute, href } from '../route.js'
import { button } from '../ui/controls.js'
import { fill, h, keepingFocus } from '../ui/dom.js'
import { reason } from '../ui/format.js'

const PAGE = 30

export class ThreadList {
  element = h('nav', { class: 'threads', 'aria-label': 'Threads' })
  #api
  #pages = 1
  #latest = 0

  /** @param {Turnd} api */
  constructor(api) {
    this.#api = api
    void this.refresh()
  }

  async refresh() {
    const mine = ++this.#latest
    try {
      const read = (/** @type {unknown} */ _, /** @type {number} */ page) => this.#api.threads({ limit: PAGE, offset: page * PAGE })
      const pages = await Promise.all(Array.from({ length: this.#pages }, read))
      if (mine === this.#latest) this.#show(pages.flatMap((page) => page.threads), pages[0].total)
    } catch (error) {
      if (mine === this.#latest) fill(this.element, h('p', {}, reason(error)))
    }
  }

  /** @param {Thread[]} threads @param {number} total */
  #show(threads, total) {
    const link = (/** @type {Thread} */ { id, title }) => h('a', { href: href('chat', id), title }, h('span', {}, title))
    const more = () => {
      this.#pages++
      return this.refresh()
    }
    keepingFocus(this.element, () =>
      fill(
        this.element,
        h('h2', {}, 'Threads'),
        threads.map(link),
        total === 0 && h('p', {}, 'None yet.'),
        total > threads.length && button('Show more', more, { class: 'button quiet' }),
      ),
    )
    this.markCurrent()
  }

  markCurrent() {
    const open = href(...currentRoute())
    for (const link of this.element.querySelectorAll('a')) link.ariaCurrent = link.getAttribute('href') === open ? 'page' : null
  }
}
