// A quiet tenant's turns, alone and while another tenant floods the same node. FLOOD_RATE sets node.flood_rate.
//
// The flood and its producer run in a process of their own, so that they do not delay the clock that measures.
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { Api } from '../tests/node/support/api.ts'
import { defer } from '../tests/node/support/cleanup.ts'
import { startMember } from '../tests/node/support/fleet.ts'
import { linesOf, startScriptedProduct } from '../tests/node/support/load.ts'
import { freePort } from '../tests/node/support/net.ts'
import { startPostgres } from '../tests/node/support/postgres.ts'
import { ADMIN_KEY, createTenant } from '../tests/node/support/turnd.ts'
import { machineLoad, spread, startTurn } from './support/cluster.ts'

const SECONDS = Number(process.env.SECONDS_EACH ?? 20)
const TURNS_PER_SECOND = Number(process.env.QUIET_RATE ?? 20)
/** Twenty tokens at a hundred a second. The first comes at once, so that all of the wait for it is turnd's. */
const SCRIPT = { tokens: 20, pauseMs: 10 }
const FLOODS = { 'a flood': {}, 'a flood, turnsPerMinute = 6000': { turnsPerMinute: 6000 } }

/** The turns start on a schedule, so that a slow one does not put off the next. */
async function measure(api: Api, phase: string, seconds: number) {
  const [firstToken, whole]: number[][] = [[], []]
  async function turn(n: number) {
    await sleep((1000 * n) / TURNS_PER_SECOND)
    const asked = performance.now()
    const { response } = await startTurn(api, { name: `${phase} ${n}`, ...SCRIPT })
    let [first, last] = [Infinity, '']
    for await (last of linesOf(response)) if (last.includes('"type":"text"')) first = Math.min(first, performance.now())
    if (JSON.parse(last).status !== 'complete') throw new Error(`a turn ended with ${last}`)
    firstToken.push(first - asked)
    whole.push(performance.now() - asked)
  }
  await Promise.all(Array.from({ length: seconds * TURNS_PER_SECOND }, (_, n) => turn(n)))
  return { firstToken: spread(firstToken), whole: spread(whole) }
}

test('a quiet tenant beside a flood', async (t) => {
  const port = await freePort()
  const flooder = fork(new URL('neighbour/flood.ts', import.meta.url), [`${port}`])
  defer(t, () => void flooder.kill())
  await once(flooder, 'message')
  const instant = `[producers.instant]\nkind = "http"\nurl = "http://127.0.0.1:${port}"\n[models.instant]\nchain = ["instant"]\n`
  const rate = process.env.FLOOD_RATE ? `[node]\nflood_rate = ${process.env.FLOOD_RATE}\n` : ''
  // The flood's receipts must not go to this process either.
  const config = (await startScriptedProduct(t)).replace(/turn_complete = .*/, `turn_complete = "http://127.0.0.1:${port}"`)
  const postgres = await startPostgres(t, { fsync: true })
  const quiet = await createTenant((await startMember(t, postgres.port, config + instant + rate)).url)
  const loud = await createTenant(quiet.url, 'loud')

  await measure(quiet, 'warm-up', 2)
  const alone = await measure(quiet, 'alone', SECONDS)
  const figures = ({ firstToken, whole }: typeof alone) => ({
    'first token p50': firstToken.p50,
    'first token p99': firstToken.p99,
    '× alone': Number((firstToken.p99 / alone.firstToken.p99).toFixed(2)),
    'turn p50': whole.p50,
    'turn p99': whole.p99,
    'turn × alone': Number((whole.p99 / alone.whole.p99).toFixed(2)),
  })
  const results: Record<string, object> = { alone: figures(alone) }
  for (const [name, limits] of Object.entries(FLOODS)) {
    await new Api(quiet.url, ADMIN_KEY).fetch('/admin/tenants/loud', { method: 'PATCH', body: JSON.stringify({ limits }) })
    flooder.send({ url: loud.url, key: loud.key })
    await sleep(1000)
    const beside = await measure(quiet, name, SECONDS)
    flooder.send('stop')
    const [rates] = await once(flooder, 'message')
    results[name] = { ...figures(beside), ...rates }
  }
  console.table(results)
  console.log({ unit: 'ms', machineLoad: machineLoad() })
})
