/** @import { View } from '../shell.js' */
/** @import { RunningTurn } from './admin.js' */
import { badge, card, clipped, empty, loader, mono, page, Pager, table } from '../ui/data.js'
import { h } from '../ui/dom.js'
import { count, counted, duration } from '../ui/format.js'
import { href } from '../route.js'
import { turnLink } from './inspector.js'

/** @type {View} */
export function running(api, { signal, ownTenant }) {
  const pager = new Pager()
  /** @type {() => Promise<[{ turns: RunningTurn[], total: number }, string | undefined]>} */
  const read = () => Promise.all([api.request('GET', '/admin/turns', { query: pager.query, signal }), ownTenant])
  const list = loader({ signal, everyMs: 2000 }, read, ([{ turns, total }, own], refresh) => {
    const rows = table(turns, [
      ['Turn', (turn) => turnLink(turn, own)],
      ['Tenant', ({ tenantId }) => h('a', { href: href('tenants', tenantId) }, clipped(tenantId))],
      ['User', ({ userId }) => clipped(userId)],
      ['Thread', ({ threadId }) => clipped(threadId)],
      ['Node', ({ nodeId }) => mono(nodeId?.toString())],
      ['State', state],
      ['Running for', ({ startedAt }) => duration(Date.now() - Date.parse(startedAt)), 'number'],
    ])
    const none = empty('pulse', 'Nothing is running', 'A turn appears here as soon as it is admitted.')
    return card(counted(total, 'turn'), [turns.length > 0 ? rows : none, pager.controls(total, refresh)])
  })
  return page({ title: 'Running turns', about: 'On every node, oldest first.' }, list.element)
}

/** @param {RunningTurn} turn */
function state({ adoptions, cancelling, nodeId }) {
  if (nodeId === null) return badge('awaits adoption', 'warning')
  if (cancelling) return badge('cancelling')
  return adoptions > 0 ? badge(`adopted ${count(adoptions)}×`, 'warning') : badge('running')
}
