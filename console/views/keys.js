// A tenant's API keys.

/** @import { Session } from '../session.js' */
/** @import { Key } from './admin.js' */
/** @import { Change } from './tenant.js' */
import { go } from '../route.js'
import { button, copyButton, dialog, field } from '../ui/controls.js'
import { card, empty, mono, table, when } from '../ui/data.js'
import { h } from '../ui/dom.js'
import { UNKNOWN } from '../ui/format.js'
import { icon } from '../ui/icons.js'

/** @param {string} apiKey @param {Session} session */
export function revealKey(apiKey, session) {
  const use = () => {
    session.use('key', apiKey)
    go('chat')
  }
  dialog({
    title: 'Copy this key now',
    body: [
      h('p', {}, 'turnd keeps only its hash, so it cannot be shown again.'),
      h('div', { class: 'secret' }, mono(apiKey), copyButton('Copy key', () => apiKey)),
      button('Use it in the playground', use, { class: 'link' }),
    ],
    action: 'Done',
  })
}

/** @param {Key[]} keys @param {Change} change @param {Session} session */
export function keysCard(keys, change, session) {
  const issue = async (/** @type {string} */ path, /** @type {object} */ body) => revealKey((await change('POST', path, body)).apiKey, session)
  const create = () =>
    dialog({
      title: 'New key',
      body: [field('Name', { name: 'name', placeholder: 'production' })],
      action: 'Create',
      submit: (data) => issue('/keys', { name: data.get('name') || undefined }),
    })
  const rotate = (/** @type {string} */ id) =>
    dialog({
      title: `Rotate key ${id}`,
      body: [field('Minutes for which the old key still works', { name: 'minutes', type: 'number', min: 0, value: 60, required: true })],
      action: 'Rotate',
      submit: (data) => issue(`/keys/${id}/rotate`, { overlapSeconds: Number(data.get('minutes')) * 60 }),
    })
  const revoke = (/** @type {string} */ id) =>
    dialog({
      title: `Revoke key ${id}?`,
      body: [h('p', {}, 'It stops working at once, and so do the user tokens that it issued.')],
      action: 'Revoke',
      danger: true,
      submit: () => change('DELETE', `/keys/${id}`),
    })
  const actions = (/** @type {Key} */ { id }) => [
    button('Rotate', () => rotate(id), { 'aria-label': `Rotate ${id}` }),
    button('Revoke', () => revoke(id), { 'aria-label': `Revoke ${id}`, class: 'button caution' }),
  ]
  const rows = table(keys, [
    ['Key', ({ id }) => mono(id)],
    ['Name', ({ name }) => name || UNKNOWN, 'wide'],
    ['Created', ({ createdAt }) => when(createdAt)],
    ['Expires', ({ expiresAt }) => when(expiresAt)],
    ['Actions', actions, 'action'],
  ])
  const none = empty('key', 'No keys', 'This tenant cannot use an API key until you make one.')
  return card('API keys', keys.length > 0 ? rows : none, button([icon('plus'), 'New key'], create))
}
