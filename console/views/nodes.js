/** @import { View } from '../shell.js' */
/** @import { ClusterNode } from './admin.js' */
import { badge, card, loader, mono, page, stats, table, when } from '../ui/data.js'
import { count } from '../ui/format.js'

/** @type {View} */
export function nodes(api, { signal }) {
  /** @type {() => Promise<ClusterNode[]>} */
  const read = async () => (await api.request('GET', '/admin/nodes', { signal })).nodes
  const list = loader({ signal, everyMs: 2000 }, read, (all) => [
    stats([
      ['Alive', count(all.filter((node) => node.alive).length)],
      ['Lease expired', count(all.filter((node) => !node.alive).length)],
      ['Running turns', count(all.reduce((sum, node) => sum + node.runningTurns, 0))],
    ]),
    card(
      'All nodes',
      table(all, [
        ['Node', ({ id }) => mono(`${id}`)],
        ['State', ({ alive }) => (alive ? badge('alive', 'good') : badge('expired', 'danger'))],
        ['Address', ({ address }) => mono(address)],
        ['Version', ({ version }) => version],
        ['Started', ({ startedAt }) => when(startedAt)],
        ['Lease ends', ({ expiresAt }) => when(expiresAt)],
        ['Turns', ({ runningTurns }) => count(runningTurns), 'number'],
      ]),
    ),
  ])
  return page({ title: 'Nodes', about: 'Each holds a lease. When one expires, the others adopt its turns.' }, list.element)
}
