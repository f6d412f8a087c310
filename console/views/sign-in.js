/** @import { Role, Session } from '../session.js' */
import { callout, field, form } from '../ui/controls.js'
import { h } from '../ui/dom.js'

const WORDING = {
  any: ['Sign in', 'Use the admin key to operate turnd, or a tenant’s API key or a user token to run turns.'],
  admin: ['This needs the admin key', 'It is TURND_ADMIN_KEY, or in credentials.json in the data directory.'],
  key: ['This needs a tenant’s key', 'Paste an API key or a user token. An operator can make a key under Tenants.'],
}

/** @param {Session} session @param {Role} [needed] */
export function signIn(session, needed) {
  const [title, about] = WORDING[needed ?? 'any']
  return form(
    { class: 'card stack' },
    (data) => session.signIn(`${data.get('key')}`.trim(), data.has('lasting')),
    h('h1', {}, title),
    h('p', {}, about),
    field('Key', { name: 'key', type: 'password', required: true, autofocus: true, pattern: ' *[!-~]+ *', title: 'A key is one word of ASCII.' }),
    h('label', { class: 'choice' }, h('input', { type: 'checkbox', name: 'lasting' }), 'Stay signed in on this device'),
    session.refusal && callout(session.refusal),
    h('button', { class: 'button primary' }, 'Sign in'),
  )
}
