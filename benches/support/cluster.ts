// What the cluster's benchmarks share. They run on the test runner for its clean-up, and assert no speed.
import { loadavg } from 'node:os'
import type { TestContext } from 'node:test'
import type { Api } from '../../tests/node/support/api.ts'
import { startMember } from '../../tests/node/support/fleet.ts'
import { open, type Script, startScriptedProduct } from '../../tests/node/support/load.ts'
import { startPostgres } from '../../tests/node/support/postgres.ts'
import { createTenant } from '../../tests/node/support/turnd.ts'

/** Nodes with the default settings and `more`, on a PostgreSQL with fsync on. There is a client for each. */
export async function startCluster(t: TestContext, size: number, more = '') {
  const config = (await startScriptedProduct(t)) + more
  const postgres = await startPostgres(t, { fsync: true })
  const members = await Promise.all(Array.from({ length: size }, () => startMember(t, postgres.port, config)))
  const api = await createTenant(members[0].url)
  return { postgres, members, apis: members.map(({ url }) => api.at(url)) }
}

/** Starts a resumable turn on a thread of its own. */
export async function startTurn(api: Api, script: Script) {
  const response = await open(api, '/api/chat', { threadId: script.name, content: JSON.stringify(script), model: 'resumable' })
  if (response.statusCode !== 200) throw new Error(`a turn was refused with ${response.statusCode}`)
  return { response, replay: `/api/chat/replay/${response.headers['x-turn-id']}` }
}

/** When the first token of a line of a `stamped` turn was sent. */
export function stampOf(line: string) {
  const { type, text } = JSON.parse(line)
  return type === 'text' ? Number.parseFloat(text) : undefined
}

export function spread(samples: number[]) {
  const sorted = Float64Array.from(samples).toSorted()
  const at = (share: number) => Number(sorted[Math.floor(share * (sorted.length - 1))]?.toFixed(2))
  return { p50: at(0.5), p99: at(0.99), max: at(1) }
}

export const machineLoad = () => Number(loadavg()[0].toFixed(1))
