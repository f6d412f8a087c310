// The parts of a message, kept in step with a turn as it streams.

/** @import { Answer, Part, ToolPart } from '../../client/types.js' */
import { markdown } from '../markdown/index.js'
import { callout } from '../ui/controls.js'
import { badge } from '../ui/data.js'
import { arrange, fill, h } from '../ui/dom.js'
import { json } from '../ui/format.js'
import { icon } from '../ui/icons.js'
import { askCard } from './ask.js'
import { attachment, question } from './question.js'

/** @typedef {{ element: HTMLElement, update?: (part: any) => void }} View */

export class Parts {
  element = h('div', { class: 'parts' })
  /** @type {Map<string, View & { part: Part }>} */
  #views = new Map()
  #respond

  /** @param {(answer: Answer) => Promise<void>} respond */
  constructor(respond) {
    this.#respond = respond
  }

  /** @param {Part[]} parts */
  show(parts) {
    const views = parts.map((part, at) => {
      // An ask keeps its form, and what was typed in it, even if a retraction moves it.
      const key = part.type === 'interaction' ? `ask ${part.id} ${part.status}` : `${part.type} ${at}`
      const old = this.#views.get(key)
      const stays = old && (old.part === part || old.update || part.type === 'interaction')
      const view = stays ? old : this.#create(part)
      if (old?.part !== part) view.update?.(part)
      return /** @type {const} */ ([key, { ...view, part }])
    })
    this.#views = new Map(views)
    arrange(this.element, views.map(([, view]) => view.element))
  }

  /** @param {Part} part @returns {View} */
  #create(part) {
    switch (part.type) {
      case 'text': {
        const element = markdown('')
        return { element, update: ({ text }) => markdown(text, element) }
      }
      case 'reasoning': {
        const body = markdown('')
        const summary = h('summary', {}, icon('thought'), 'Reasoning', icon('chevron'))
        return { element: h('details', { class: 'reasoning', open: true }, summary, body), update: ({ text }) => markdown(text, body) }
      }
      case 'tool':
        return toolView()
      case 'interaction':
        return { element: askCard(part, this.#respond) }
      case 'notice':
        return { element: callout(part.text, 'warning') }
      case 'steer':
        return { element: question({ role: 'user', content: part.text, parts: part.files ?? [] }) }
      case 'plan': {
        const head = h('header', {}, icon('file'), h('strong', {}, json(part.title ?? 'Plan')), badge(json(part.status)))
        return { element: h('section', { class: 'ask stack' }, head, markdown(json(part.body))) }
      }
      case 'image':
      case 'file':
        return { element: attachment(part) }
      default:
        return { element: h('span', { hidden: true }) }
    }
  }
}

function toolView() {
  const [summary, body] = [h('summary'), h('div', { class: 'stack' })]
  const section = (/** @type {string} */ title, /** @type {unknown} */ value) =>
    value != null && h('div', {}, h('small', {}, title), h('pre', {}, json(value)))
  const update = (/** @type {ToolPart} */ { tool, state }) => {
    const gist = state.title ?? JSON.stringify(state.input ?? {}).slice(0, 200)
    fill(summary, icon('tool'), h('code', {}, tool), h('span', { class: 'gist' }, gist), badge(state.status), icon('chevron'))
    fill(body, section('Input', state.input), section('Output', state.output), section('Error', state.error))
  }
  return { element: h('details', { class: 'tool' }, summary, body), update }
}
