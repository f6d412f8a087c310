/** @import { View } from '../shell.js' */
/** @import { Undelivered } from './admin.js' */
import { button } from '../ui/controls.js'
import { badge, card, empty, loader, page, Pager, table, when } from '../ui/data.js'
import { count, UNKNOWN } from '../ui/format.js'
import { icon } from '../ui/icons.js'
import { turnLink } from './inspector.js'

/** @type {View} */
export function hooks(api, { signal, ownTenant }) {
  const pager = new Pager()
  const retry = async (/** @type {{ tenantId?: string, turnId?: string }} */ body) => {
    await api.request('POST', '/admin/outbox/retry', { body })
    await list.refresh()
  }
  /** @type {() => Promise<[{ undelivered: Undelivered[], total: number }, string | undefined]>} */
  const read = () => Promise.all([api.request('GET', '/admin/outbox', { query: pager.query, signal }), ownTenant])
  const list = loader({ signal, everyMs: 2000 }, read, ([{ undelivered, total }, own], refresh) => {
    const rows = table(undelivered, [
      ['Turn', (entry) => turnLink(entry, own)],
      ['Tenant', ({ tenantId }) => tenantId],
      ['Last error', ({ lastError }) => lastError ?? UNKNOWN, 'wide'],
      ['Attempts', ({ attempts }) => count(attempts), 'number'],
      ['Settled', ({ createdAt }) => when(createdAt)],
      ['Next attempt', ({ nextAttemptAt }) => (nextAttemptAt ? when(nextAttemptAt) : badge('given up', 'danger'))],
      ['Actions', ({ tenantId, turnId }) => button('Retry', () => retry({ tenantId, turnId }), { 'aria-label': `Retry ${turnId}` }), 'action'],
    ])
    const none = empty('check', 'Nothing is waiting', 'A turn_complete call that your product does not accept is kept here, and sent again.')
    const retryAll = total > 0 && button([icon('retry'), 'Retry all'], () => retry({}))
    return card(`${count(total)} undelivered`, [undelivered.length > 0 ? rows : none, pager.controls(total, refresh)], retryAll)
  })
  return page({ title: 'Hooks', about: 'Receipts that your product has yet to hear of.' }, list.element)
}
