/** @import { View } from '../shell.js' */
/** @import { Key, Tenant } from './admin.js' */
import { go, href } from '../route.js'
import { button, dialog, field } from '../ui/controls.js'
import { badge, card, loader, page, stats } from '../ui/data.js'
import { h } from '../ui/dom.js'
import { count, counted, duration, fromNow } from '../ui/format.js'
import { keysCard } from './keys.js'
import { limitsCard } from './limits.js'

/** @typedef {(method: string, path: string, body?: object) => Promise<any>} Change A call under the tenant's path. */

/** @param {Tenant} tenant */
export const statusBadge = ({ status }) => badge(status, { active: 'good', suspended: 'warning', deleting: 'danger', deleted: 'plain' }[status])

const DAY_SECONDS = 86_400

/** @param {number | undefined} seconds */
function span(seconds) {
  if (!seconds) return 'For ever'
  return seconds % DAY_SECONDS === 0 ? counted(seconds / DAY_SECONDS, 'day') : duration(1000 * seconds)
}

/** @type {View} */
export function tenant(api, { id = '', signal, session }) {
  const base = `/admin/tenants/${encodeURIComponent(id)}`
  /** @type {Change} */
  const change = async (method, path, body) => {
    const result = await api.request(method, base + path, { body })
    void view.refresh()
    return result
  }
  /** @type {() => Promise<[Tenant, { keys: Key[] } | undefined]>} */
  const read = async () => {
    const found = await api.request('GET', base, { signal })
    return [found, found.status.startsWith('delet') ? undefined : await api.request('GET', `${base}/keys`, { signal })]
  }
  const view = loader({ signal }, read, ([found, live]) => [
    stats([
      ['Status', statusBadge(found), `Created ${fromNow(found.createdAt)}`],
      ['Running turns', count(found.runningTurns)],
      ['Models', found.models?.join(', ') ?? 'All'],
      ['Keeps idle threads', span(found.retention?.threadSeconds)],
    ]),
    ...(live ? [keysCard(live.keys, change, session), limitsCard(found, change), accessCard(found, change)] : []),
  ])
  const actions = [h('a', { class: 'button', href: href('usage', id) }, 'Usage')]
  return page({ title: id, about: h('a', { href: href('tenants') }, 'All tenants'), actions }, view.element)
}

/** @param {Tenant} tenant @param {Change} change */
function accessCard({ id, status }, change) {
  const suspend = () =>
    dialog({
      title: `Suspend ${id}?`,
      body: [h('p', {}, 'Its requests are refused until you resume it. Its running turns go on to their end.')],
      action: 'Suspend',
      danger: true,
      submit: () => change('POST', '/suspend'),
    })
  const remove = () =>
    dialog({
      title: `Delete ${id}?`,
      body: [
        h('p', {}, 'Its turns are cancelled, and its keys, threads and files are deleted for good. The ledger stays.'),
        field('Type its id to confirm', { name: 'id', required: true }),
      ],
      action: 'Delete',
      danger: true,
      async submit(data) {
        if (data.get('id') !== id) throw new Error(`That is not “${id}”.`)
        await change('DELETE', '')
        go('tenants')
      },
    })
  const toggle = status === 'suspended' ? button('Resume', () => change('POST', '/resume')) : button('Suspend', suspend)
  return card('Access', null, h('div', { class: 'actions' }, toggle, button('Delete tenant', remove, { class: 'button caution' })))
}
