// Where a message is written, with its files and its model.

/** @import { Turnd } from '../../client/index.js' */
/** @import { FilePart, TurnRequest } from '../../client/types.js' */
import { button, form, iconButton, sendOnEnter, toast } from '../ui/controls.js'
import { fill, h } from '../ui/dom.js'
import { reason } from '../ui/format.js'
import { icon } from '../ui/icons.js'
import { attachment } from './question.js'

const IF_BUSY = { queue: 'Queue it', steer: 'Steer this turn', interrupt: 'Interrupt' }

/**
 * @param {object} options
 * @param {Turnd} options.api
 * @param {Promise<string[]>} options.models
 * @param {(request: Pick<TurnRequest, 'content' | 'parts' | 'model' | 'ifBusy'>) => Promise<void>} options.send
 * @param {() => Promise<void>} options.cancel
 */
export function composer({ api, models, send, cancel }) {
  /** @type {Map<HTMLElement, Promise<FilePart | undefined>>} */
  const files = new Map()
  const tray = h('div', { class: 'attachments' })
  const picker = h('input', { type: 'file', multiple: true, hidden: true })
  picker.addEventListener('change', () => attach(picker.files))
  const text = h('textarea', { 'aria-label': 'Message', placeholder: 'Write a message', rows: 1, autofocus: true, onkeydown, onpaste })
  const model = h('select', { 'aria-label': 'Model', hidden: true })
  const chosenModel = () => model.value || undefined
  const ifBusy = h(
    'select',
    { 'aria-label': 'While a turn runs', hidden: true },
    Object.entries(IF_BUSY).map(([value, label]) => h('option', { value }, label)),
  )
  const stop = button([icon('stop'), 'Stop'], cancel, { hidden: true, title: 'Stop (Esc)' })
  const bar = h(
    'div',
    { class: 'bar' },
    iconButton('clip', 'Attach files', () => picker.click()),
    model,
    h('span', { class: 'spacer' }),
    ifBusy,
    stop,
    h('button', { class: 'button primary send', 'aria-label': 'Send', title: 'Send (Enter)' }, icon('send')),
  )
  const ondragover = (/** @type {DragEvent} */ event) => event.preventDefault()
  const element = form({ class: 'composer', ondragover, ondrop: onpaste }, submit, tray, picker, text, bar)

  models.then(
    (names) => {
      fill(model, names.map((name) => h('option', { selected: name === 'default' }, name)))
      model.hidden = names.length === 0
    },
    // Without the list, turns go to the default model.
    () => {},
  )

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    sendOnEnter(event, element, () => stop.hidden || stop.click())
  }

  /** @param {ClipboardEvent | DragEvent} event */
  function onpaste(event) {
    const given = (event instanceof DragEvent ? event.dataTransfer : event.clipboardData)?.files
    if (!given?.length) return
    event.preventDefault()
    attach(given)
  }

  /** @param {FileList | null} chosen */
  function attach(chosen) {
    for (const file of chosen ?? []) {
      const chip = attachment({ type: 'file', filename: file.name })
      chip.append(iconButton('close', `Remove ${file.name}`, () => detach(chip)))
      chip.ariaBusy = 'true'
      tray.append(chip)
      const failed = (/** @type {unknown} */ error) => {
        detach(chip)
        toast(`${file.name} was not attached. ${reason(error)}`)
        return undefined
      }
      files.set(chip, api.upload([file]).then(([{ part }]) => part, failed).finally(() => (chip.ariaBusy = null)))
    }
    picker.value = ''
    text.focus()
  }

  /** @param {HTMLElement} chip */
  function detach(chip) {
    files.delete(chip)
    chip.remove()
  }

  // Nothing is cleared until turnd has taken the message, so a refusal loses nothing.
  async function submit() {
    const [content, chips] = [text.value, [...files.keys()]]
    const uploads = await Promise.all(files.values())
    const parts = uploads.filter((part) => part !== undefined)
    if (parts.length < uploads.length || (!content.trim() && parts.length === 0)) return
    const whenBusy = /** @type {keyof typeof IF_BUSY} */ (ifBusy.hidden ? 'queue' : ifBusy.value)
    await send({ content, parts, model: chosenModel(), ifBusy: whenBusy })
    if (text.value.startsWith(content)) text.value = text.value.slice(content.length)
    chips.forEach(detach)
  }

  return {
    element,
    chosenModel,
    focus: () => text.focus(),
    /** @param {boolean} running */
    setRunning(running) {
      if (!running && [stop, ifBusy].some((control) => control === document.activeElement)) text.focus()
      stop.hidden = ifBusy.hidden = !running
    },
    /** @param {string} content */
    say(content) {
      text.value = content
      text.focus()
      element.requestSubmit()
    },
  }
}
