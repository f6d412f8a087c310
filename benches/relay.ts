// How far a reader on another node is behind one on the owner.
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { linesOf, open } from '../tests/node/support/load.ts'
import { machineLoad, spread, stampOf, startCluster, startTurn } from './support/cluster.ts'

const TURNS = 20
const SCRIPT = { tokens: 600, pauseMs: 25, stamped: true }

async function arrivals(lines: AsyncIterable<string>) {
  const seen = []
  for await (const line of lines) seen.push({ at: performance.now(), line })
  return seen
}

test(`${TURNS} turns at 40 tokens a second, each read on two nodes`, async (t) => {
  const { apis: [owner, other] } = await startCluster(t, 2)
  const [onOwner, behind]: number[][] = [[], []]
  async function measure(n: number) {
    await sleep((n * SCRIPT.pauseMs) / TURNS)
    const { response, replay } = await startTurn(owner, { name: `t${n}`, ...SCRIPT })
    const near = arrivals(linesOf(response))
    const relayed = linesOf(await open(other, replay))
    const attached = performance.now()
    const [here, there] = await Promise.all([near, arrivals(relayed)])
    for (const [seq, { at, line }] of here.entries()) {
      const sent = stampOf(line)
      if (sent === undefined || sent < attached) continue
      onOwner.push(at - sent)
      behind.push(there[seq].at - at)
    }
  }
  await Promise.all(Array.from({ length: TURNS }, (_, n) => measure(n)))
  console.table({ 'producer to a reader on the owner, ms': spread(onOwner), 'other reader behind that, ms': spread(behind) })
  console.log({ lines: behind.length, machineLoad: machineLoad() })
})
