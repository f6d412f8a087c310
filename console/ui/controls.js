// Buttons, dialogs and messages.

/** @import { Attributes, Child } from './dom.js' */
/** @import { IconName } from './icons.js' */
import { fill, h } from './dom.js'
import { reason } from './format.js'
import { icon } from './icons.js'

const TOAST_MS = 8000

/** Says something that is not tied to a place on the page. @param {string} text */
export function toast(text) {
  const element = h('div', { class: 'toast', role: 'alert', popover: 'manual' }, icon('alert'), text)
  document.querySelector('.toast')?.remove()
  document.body.append(element)
  element.showPopover()
  setTimeout(() => element.remove(), TOAST_MS)
}

/**
 * A button that takes no second click while `action` runs, and reports its failure.
 * @param {Child | Child[]} label @param {() => unknown} action @param {Attributes} [attributes]
 */
export function button(label, action, attributes = {}) {
  const onclick = async () => {
    if (element.ariaBusy) return
    element.ariaBusy = 'true'
    try {
      await action()
    } catch (error) {
      toast(reason(error))
    } finally {
      element.ariaBusy = null
    }
  }
  const element = h('button', { type: 'button', class: 'button', onclick, ...attributes }, label)
  return element
}

/** @param {IconName} name @param {string} label @param {() => unknown} action */
export const iconButton = (name, label, action) =>
  button(icon(name), action, { class: 'icon-button', 'aria-label': label, title: label })

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const element = iconButton('copy', label, async () => {
    if (!navigator.clipboard) throw new Error('The browser lets a page copy only over HTTPS. Select the text instead.')
    await navigator.clipboard.writeText(text())
    fill(element, icon('check'))
    setTimeout(() => fill(element, icon('copy')), 1500)
  })
  return element
}

/** @param {string} text @param {'danger' | 'warning' | 'plain'} [tone] @param {Child} [action] */
export const callout = (text, tone = 'danger', action) =>
  h('div', { class: `callout ${tone}`, role: tone === 'danger' && 'alert' }, icon('alert'), h('p', {}, text), action)

/** @param {string} label @param {Attributes} attributes @param {string} [hint] */
export const field = (label, attributes, hint) =>
  h('label', { class: 'field' }, h('span', {}, label), h('input', { autocomplete: 'off', ...attributes }), hint && h('small', {}, hint))

/**
 * A form that shows the failure of `submit` before its last child, and stays as it was filled in.
 * @param {Attributes} attributes @param {(data: FormData) => unknown} submit @param {(Child | Child[])[]} children
 */
export function form(attributes, submit, ...children) {
  const onsubmit = async (/** @type {SubmitEvent} */ event) => {
    event.preventDefault()
    if (element.ariaBusy) return
    element.ariaBusy = 'true'
    element.querySelector(':scope > [role=alert]')?.remove()
    try {
      await submit(new FormData(element, event.submitter))
    } catch (error) {
      element.lastElementChild?.before(callout(reason(error)))
    } finally {
      element.ariaBusy = null
    }
  }
  const element = h('form', { ...attributes, onsubmit }, ...children)
  return element
}

/**
 * The keys of a field for a message: Enter submits, Shift+Enter breaks the line, and Esc calls `escape`.
 * @param {KeyboardEvent} event @param {HTMLFormElement} owner @param {() => unknown} escape
 */
export function sendOnEnter(event, owner, escape) {
  if (event.isComposing) return
  if (event.key === 'Escape') escape()
  if (event.key !== 'Enter' || event.shiftKey) return
  event.preventDefault()
  owner.requestSubmit()
}

/**
 * A modal form. It closes when `submit` succeeds. Without one, it only tells something.
 * @param {{ title: string, body: Child[], action: string, danger?: boolean, submit?: (data: FormData) => unknown }} options
 */
export function dialog({ title, body, action, danger, submit }) {
  const element = h('dialog', { 'aria-label': title })
  const actions = h(
    'div',
    { class: 'actions' },
    submit && button('Cancel', () => element.close()),
    h('button', { class: `button ${danger ? 'danger' : 'primary'}` }, action),
  )
  const finish = async (/** @type {FormData} */ data) => {
    await submit?.(data)
    element.close()
  }
  element.append(form({ class: 'stack' }, finish, h('h2', {}, title), body, actions))
  element.addEventListener('close', () => element.remove())
  document.body.append(element)
  element.showModal()
}

/**
 * A row of buttons of which one is pressed.
 * @template {string} Name @param {string} label @param {readonly Name[]} names @param {(name: Name) => void} choose
 * @param {Name} [first]
 */
export function segments(label, names, choose, first = names[0]) {
  const buttons = names.map((name, at) => {
    const press = () => {
      buttons.forEach((other, otherAt) => (other.ariaPressed = `${otherAt === at}`))
      choose(name)
    }
    return button(name, press, { class: null, 'aria-pressed': `${name === first}` })
  })
  return h('div', { class: 'segments', role: 'group', 'aria-label': label }, buttons)
}
