/** @import { View } from '../shell.js' */
/** @import { Tenant } from './admin.js' */
import { href } from '../route.js'
import { button, dialog, field } from '../ui/controls.js'
import { card, empty, loader, page, Pager, table, when } from '../ui/data.js'
import { h } from '../ui/dom.js'
import { count, counted } from '../ui/format.js'
import { icon } from '../ui/icons.js'
import { revealKey } from './keys.js'
import { describeLimits } from './limits.js'
import { statusBadge } from './tenant.js'

/** @type {View} */
export function tenants(api, { signal, session }) {
  const pager = new Pager()
  /** @type {() => Promise<{ tenants: Tenant[], total: number }>} */
  const read = () => api.request('GET', '/admin/tenants', { query: pager.query, signal })
  const list = loader({ signal }, read, ({ tenants: all, total }, refresh) => {
    const rows = table(all, [
      ['Tenant', ({ id }) => h('a', { href: href('tenants', id) }, id)],
      ['Status', statusBadge],
      ['Limits', ({ limits }) => describeLimits(limits), 'wide'],
      ['Running', ({ runningTurns }) => count(runningTurns), 'number'],
      ['Created', ({ createdAt }) => when(createdAt), 'number'],
    ])
    const none = empty('key', 'No tenants yet', 'Make one to get its first API key.')
    return card(counted(total, 'tenant'), [all.length > 0 ? rows : none, pager.controls(total, refresh)])
  })

  const create = () =>
    dialog({
      title: 'New tenant',
      body: [field('Id', { name: 'id', required: true, placeholder: 'acme' }, 'It cannot be changed, or used again.')],
      action: 'Create',
      async submit(data) {
        const { apiKey } = await api.request('POST', '/admin/tenants', { body: { id: `${data.get('id')}`.trim() } })
        revealKey(apiKey, session)
        void list.refresh()
      },
    })
  const actions = [button([icon('plus'), 'New tenant'], create, { class: 'button primary' })]
  return page({ title: 'Tenants', about: 'Each has its own keys, threads, limits and usage.', actions }, list.element)
}
