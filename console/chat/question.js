// A person's message and its files.

/** @import { FilePart, Message } from '../../client/types.js' */
import { badge } from '../ui/data.js'
import { h } from '../ui/dom.js'
import { icon } from '../ui/icons.js'

/** What a person wrote is shown as it was typed. @param {Pick<Message, 'role' | 'content' | 'parts'>} message */
export function question({ role, content, parts }) {
  const files = parts.flatMap((part) => (part.type === 'image' || part.type === 'file' ? attachment(part) : []))
  return h(
    'article',
    { class: 'question', 'aria-label': role === 'user' ? 'You' : role },
    role !== 'user' && badge(role),
    files.length > 0 && h('div', { class: 'attachments' }, files),
    content && h('p', {}, content),
  )
}

/** Only a picture that the message itself holds is shown, since no other host may be asked. @param {FilePart} file */
export function attachment({ filename = 'file', url }) {
  const picture = url?.startsWith('data:image/') && h('img', { src: url, alt: '' })
  return h('span', { class: 'attachment' }, picture || icon('file'), h('span', {}, filename))
}
