/** @import { Answer, Failure, Message, Part, Status } from '../../client/types.js' */
import { href } from '../route.js'
import { callout, copyButton, iconButton } from '../ui/controls.js'
import { badge } from '../ui/data.js'
import { fill, h, keepingFocus } from '../ui/dom.js'
import { counted, usd } from '../ui/format.js'
import { icon } from '../ui/icons.js'
import { Parts } from './parts.js'

/** An answer: live at first, and then as it was stored. */
export class Reply {
  #parts
  #failure = h('div')
  #footer = h('footer')
  #turnId
  #again
  #text = ''
  #summary = ''

  /** @param {string | null} turnId @param {(answer: Answer) => Promise<void>} respond @param {() => unknown} regenerate */
  constructor(turnId, respond, regenerate) {
    this.#again = iconButton('retry', 'Regenerate', regenerate)
    this.#again.classList.add('branch')
    this.#turnId = turnId
    this.#parts = new Parts(respond)
    this.element = h('article', { class: 'reply', 'aria-label': 'Answer' }, this.#parts.element, this.#failure, this.#footer)
  }

  /** @param {{ parts: Part[], status: Status | null } & Partial<Message>} state */
  show({ parts, status, content = '', servedModel, modelFailover, inputTokens, outputTokens, costUsd }) {
    this.#parts.show(parts)
    this.#text = content
    const summary = JSON.stringify([status, servedModel, !content])
    if (summary === this.#summary) return
    this.#summary = summary
    this.element.ariaBusy = `${status === 'running' || status === 'queued'}`
    const tokens = (inputTokens ?? 0) + (outputTokens ?? 0)
    const figures = [servedModel, tokens > 0 && counted(tokens, 'token'), costUsd != null && usd(costUsd)].filter(Boolean)
    keepingFocus(this.#footer, () =>
      fill(
        this.#footer,
        status && status !== 'complete' && badge(status),
        modelFailover?.usedFallback && badge('fallback', 'warning'),
        figures.length > 0 && h('span', {}, figures.join(' · ')),
        h(
          'div',
          { class: 'tools' },
          content && copyButton('Copy answer', () => this.#text),
          this.#again,
          this.#turnId && h('a', { href: href('turns', this.#turnId) }, icon('inspect'), 'Inspect'),
        ),
      ),
    )
  }

  /** @param {Failure | null | undefined} failure */
  fail(failure) {
    if (failure) fill(this.#failure, callout(`${failure.message} (${failure.code})`))
  }
}
