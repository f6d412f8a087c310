// A person's message and its files.

/** @import { FilePart, Message, Part, TurnRequest } from '../../client/types.js' */
import { button, form, iconButton, sendOnEnter } from '../ui/controls.js'
import { badge } from '../ui/data.js'
import { h } from '../ui/dom.js'
import { icon } from '../ui/icons.js'

/** @param {Part[]} parts */
const filesOf = (parts) => parts.flatMap((part) => (part.type === 'image' || part.type === 'file' ? part : []))

/** What a person wrote is shown as it was typed. @param {Pick<Message, 'role' | 'content' | 'parts'>} message */
export function question({ role, content, parts }) {
  const files = filesOf(parts).map(attachment)
  return h(
    'article',
    { class: 'question', 'aria-label': role === 'user' ? 'You' : role },
    role !== 'user' && badge(role),
    files.length > 0 && h('div', { class: 'attachments' }, files),
    content && h('p', {}, content),
  )
}

/**
 * A stored question, whose text can be changed. Its files go with it.
 * @param {Message} message @param {(request: Pick<TurnRequest, 'edit' | 'content' | 'parts'>) => Promise<void>} send
 */
export function editableQuestion(message, send) {
  const element = question(message)
  const opener = iconButton('edit', 'Edit', open)
  opener.classList.add('branch')
  element.append(opener)

  function open() {
    const close = () => {
      editor.remove()
      opener.focus()
    }
    const submit = async () => {
      await send({ edit: message.id, content: text.value, parts: filesOf(message.parts) })
      editor.remove()
    }
    const onkeydown = (/** @type {KeyboardEvent} */ event) => sendOnEnter(event, editor, close)
    const text = h('textarea', { 'aria-label': 'New text', onkeydown }, message.content)
    const actions = h(
      'div',
      { class: 'actions' },
      h('small', { class: 'spacer' }, 'The thread goes on from here.'),
      button('Cancel', close),
      h('button', { class: 'button primary' }, 'Send again'),
    )
    const editor = form({ class: 'editor' }, submit, text, actions)
    element.append(editor)
    text.focus()
    text.selectionStart = text.value.length
  }
  return element
}

/** Only a picture that the message itself holds is shown, since no other host may be asked. @param {FilePart} file */
export function attachment({ filename = 'file', url }) {
  const picture = url?.startsWith('data:image/') && h('img', { src: url, alt: '' })
  return h('span', { class: 'attachment' }, picture || icon('file'), h('span', {}, filename))
}
