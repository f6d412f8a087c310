// How long readers on the surviving nodes wait when the owner of 2,000 turns is killed or frozen.
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { linesOf, open } from '../tests/node/support/load.ts'
import { machineLoad, spread, stampOf, startCluster, startTurn } from './support/cluster.ts'

const TURNS = 2000
const AT_ONCE = 50
const SCRIPT = { tokens: 600, pauseMs: 500, stamped: true }

for (const signal of ['SIGKILL', 'SIGSTOP'] as const) {
  test(`${signal} for the owner of ${TURNS} resumable turns`, async (t) => {
    const { members, apis: [owner, ...survivors] } = await startCluster(t, 3)
    let struck = Number.POSITIVE_INFINITY

    /** A token that was sent well after the signal has come through a new owner. */
    async function silence(lines: AsyncIterable<string>) {
      for await (const line of lines) if ((stampOf(line) ?? 0) > struck + 1000) return performance.now() - struck
      throw new Error('a turn ended instead of going on')
    }
    const silences: Promise<number>[] = []
    async function begin(n: number) {
      const { response, replay } = await startTurn(owner, { name: `t${n}`, ...SCRIPT })
      response.destroy()
      silences.push(silence(linesOf(await open(survivors[n % survivors.length], replay))))
    }
    for (let n = 0; n < TURNS; n += AT_ONCE) await Promise.all(Array.from({ length: AT_ONCE }, (_, k) => begin(n + k)))
    // Until the journal has its steady size.
    await sleep(7000)

    struck = performance.now()
    members[0].signal(signal)
    console.table({ 'from the signal to the next token, ms': spread(await Promise.all(silences)) })
    console.log({ machineLoad: machineLoad() })
  })
}
