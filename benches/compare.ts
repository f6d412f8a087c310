// The same loads through nginx, resumable-stream and turnd. Arguments name the shapes. Without any, it runs them all
// and draws docs/performance.svg.
import { readdir, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { test } from 'node:test'
import { run } from '../tests/node/support/child.ts'
import { scratchDir } from '../tests/node/support/cleanup.ts'
import { freePort } from '../tests/node/support/net.ts'
import { CHECKOUT } from '../tests/node/support/paths.ts'
import { program, startPostgres, urlAt } from '../tests/node/support/postgres.ts'
import { chart } from './support/chart.ts'
import { applyLoad, type Figures, median, medians, RUNS, SHAPES } from './support/load.ts'
import * as systems from './support/systems.ts'

const named = process.argv.slice(2)
const results: Record<string, Figures> = {}

for (const shape of named.length ? named : Object.keys(SHAPES)) {
  const runs = new Map<string, Figures[]>()
  // The systems take turns, so that a machine which slows down weighs on all alike.
  for (let round = 1; round <= RUNS; round += 1) {
    for (const [name, startSystem] of Object.entries(systems)) {
      await test(`${shape} through ${name}, run ${round}`, async (t) => {
        const producer = await freePort()
        const target = await startSystem(t, `http://127.0.0.1:${producer}`)
        runs.getOrInsert(name, []).push(await applyLoad(t, target, producer, shape))
      })
    }
  }
  for (const [name, figures] of runs) results[`${shape} ${name}`] = medians(figures)
}
console.table(results)
if (!named.length) await writeFile(join(CHECKOUT, 'docs/performance.svg'), chart(results))

await test('a bare commit, at the pace of the quiet shape', async (t) => {
  const [postgres, cwd] = [await startPostgres(t, { fsync: true }), await scratchDir(t)]
  await postgres.query('CREATE TABLE bare (line text)')
  await writeFile(join(cwd, 'bare.sql'), "INSERT INTO bare VALUES ('a token')")
  await run(t, program('pgbench'), ['-n', '-f', 'bare.sql', '-M', 'prepared', '-R', '200', '-T', '10', '-l', urlAt(postgres.port)], { cwd })
  const log = (await readdir(cwd)).find((name) => name.startsWith('pgbench_log'))!
  const rows = (await readFile(join(cwd, log), 'utf8')).trim().split('\n').map((line) => line.split(' ').map(Number))
  // The third column is the latency in microseconds, and the seventh is the part of it before the statement was sent.
  console.log({ bareCommitMs: median(rows.map((row) => row[2] - row[6])) / 1000 })
})
