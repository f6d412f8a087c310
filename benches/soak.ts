// Twenty minutes of steady load on two nodes, with a snapshot held for five of them, as a backup would. Linux only.
import { readdirSync, readFileSync } from 'node:fs'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { linesOf, open } from '../tests/node/support/load.ts'
import { machineLoad, spread, stampOf, startCluster, startTurn } from './support/cluster.ts'

const MINUTES = 20
const SNAPSHOT = { from: 7, until: 12 }
const STREAMS = Number(process.env.TURND_SOAK_STREAMS ?? 40)
const SCRIPT = { pauseMs: 50, stamped: true }

const megabytes = (pid?: number) => Math.round(Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))![1]) / 1024)

test(`${STREAMS} streams at 20 tokens a second for ${MINUTES} minutes`, async (t) => {
  const { postgres, members, apis } = await startCluster(t, 2, '[turns]\nreplay_for = "1m"')
  const start = performance.now()
  const delays: number[] = []
  let turns = 0

  async function client(n: number) {
    for (let round = 0; performance.now() < start + MINUTES * 60_000; round += 1) {
      // From half a second to ten, so that some turns settle from the journal and some through segments.
      const script = { name: `t${n}-${round}`, tokens: [10, 40, 200][(n + round) % 3], ...SCRIPT }
      const { response, replay } = await startTurn(apis[n % 2], script)
      const relayed = round % 4 === 0 && Array.fromAsync(linesOf(await open(apis[1 - (n % 2)], replay)))
      for await (const line of linesOf(response)) {
        const sent = stampOf(line)
        if (sent) delays.push(performance.now() - sent)
      }
      await relayed
      turns += 1
    }
  }

  async function backup() {
    await sleep(SNAPSHOT.from * 60_000)
    const seconds = (SNAPSHOT.until - SNAPSHOT.from) * 60
    await postgres.query(`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM journal; SELECT pg_sleep(${seconds})`)
  }

  async function watch() {
    const pids = members.map(({ life }) => life.child.pid)
    const size = async (table: string) => Number((await postgres.query(`SELECT round(pg_total_relation_size('${table}') / 1e6, 1)`))[0])
    for (let minute = 1; minute <= MINUTES; minute += 1) {
      await sleep(start + minute * 60_000 - 500 - performance.now())
      const row = {
        minute,
        snapshot: minute > SNAPSHOT.from && minute <= SNAPSHOT.until,
        turns,
        memoryMb: pids.map(megabytes),
        descriptors: pids.map((pid) => readdirSync(`/proc/${pid}/fd`).length),
        journalMb: await size('journal'),
        segmentsMb: await size('segments'),
        // From the producer through the commit to the reader.
        delayMs: spread(delays.splice(0)),
        machineLoad: machineLoad(),
      }
      console.log(JSON.stringify(row))
    }
  }
  await Promise.all([watch(), backup(), ...Array.from({ length: STREAMS }, (_, n) => client(n))])
})
