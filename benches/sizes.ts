// How the cost of a job grows with its size: long threads, long logs, many readers and large files.
import assert from 'node:assert/strict'
import { randomBytes, randomUUID } from 'node:crypto'
import { createServer, type IncomingMessage } from 'node:http'
import { finished } from 'node:stream/promises'
import { type TestContext, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Json } from '../tests/node/support/api.ts'
import { startMember } from '../tests/node/support/fleet.ts'
import { open } from '../tests/node/support/load.ts'
import { listen } from '../tests/node/support/net.ts'
import { startPostgres } from '../tests/node/support/postgres.ts'
import { createTenant } from '../tests/node/support/turnd.ts'
import { machineLoad } from './support/cluster.ts'
import { watchCpu } from './support/cpu.ts'
import { median, RUNS } from './support/load.ts'

/** Each model's tokens, and the milliseconds between two of them. */
const MODELS: Record<string, [number, number]> = { default: [20, 0], unpaced: [200, 0], paced: [200, 25], huge: [1_000_000, 0] }
const TOKEN_BYTES = 4
const READERS = 1000
const IDLE_SECONDS = 10

/** Tokens that do not compress, so that no figure depends on the text. */
const prose = (tokens: number) => randomBytes((tokens * TOKEN_BYTES * 3) / 4).toString('base64')
const times = <T>(length: number, make: (n: number) => T) => Array.from({ length }, (_, n) => make(n))
const round = (value: number) => Number(value.toPrecision(3))

/** A producer that parses nothing, and so adds little to the figures. It answers once `gate.open` has settled. */
async function startProducer(t: TestContext, gate: { open?: Promise<void> }) {
  const server = createServer({ noDelay: true }, async (request, response) => {
    await finished(request.resume())
    await gate.open
    const [tokens, pauseMs] = MODELS[request.url!.slice(1)]
    const text = prose(tokens)
    const lines = times(tokens, (n) => `{"type":"text","text":"${text.slice(n * TOKEN_BYTES, (n + 1) * TOKEN_BYTES)}"}\n`)
    for (const line of pauseMs ? lines.splice(0) : []) {
      response.write(line)
      await sleep(pauseMs)
    }
    response.end(`${lines.join('')}{"type":"done"}\n`)
  })
  const url = await listen(t, server)
  const tables = (name: string) => `producers.${name} = { kind = "http", url = "${url}/${name}" }\nmodels.${name}.chain = ["${name}"]\n`
  return Object.keys(MODELS).map(tables).join('')
}

/** Reads an answer, which must have `ending` in its last bytes. */
async function drain(answer: IncomingMessage | Promise<IncomingMessage>, ending = '"status":"complete"') {
  const response = await answer
  let tail = ''
  for await (const chunk of response) tail = (tail + chunk.subarray(-1024)).slice(-1024)
  assert.ok(response.statusCode === 200 && tail.includes(ending), tail)
  return `/api/chat/replay/${response.headers['x-turn-id']}`
}

test('jobs of each size', async (t) => {
  const gate: { open?: Promise<void> } = {}
  const postgres = await startPostgres(t, { fsync: true })
  const node = await startMember(t, postgres.port, await startProducer(t, gate))
  const api = await createTenant(node.url)
  const results: Record<string, Record<string, number>> = {}
  const chat = (body: Json) => open(api, '/api/chat', { threadId: randomUUID(), content: 'Go', ...body })

  /** `prepare` is not timed. It returns the job. */
  async function measure(name: string, prepare: () => Promise<() => Promise<unknown>>, runs = RUNS) {
    const samples: number[][] = []
    while (samples.length < runs) {
      const job = await prepare()
      const [cpus, began] = [[node.life.child.pid!, postgres.pid()].map(watchCpu), performance.now()]
      await job()
      samples.push([performance.now() - began, ...cpus.map((cpu) => cpu())])
    }
    const columns = ['ms', 'turnd CPU ms', 'PostgreSQL CPU ms']
    results[name] = Object.fromEntries(columns.map((column, n) => [column, round(median(samples.map((sample) => sample[n])))]))
  }

  await measure(`idle for ${IDLE_SECONDS} s`, async () => () => sleep(IDLE_SECONDS * 1000), 1)

  // The clients of other protocols post the whole conversation, and pay for writing it.
  const parts = ({ content, ...rest }: Json) => ({ ...rest, parts: [{ type: 'text', text: content }] })
  const routes: Record<string, (id: string, messages: Json[]) => Promise<unknown>> = {
    'a turn': (threadId) => drain(chat({ threadId })),
    'an AI SDK turn': (id, messages) => drain(open(api, '/ai-sdk/chat', { id, messages: messages.map(parts) }), '"type":"finish"'),
    'an AG-UI turn': (threadId, messages) => drain(open(api, '/ag-ui', { threadId, runId: 'r', messages }), 'RUN_FINISHED'),
    'the list': (id) => drain(open(api, `/api/threads/${id}/messages`), '}]'),
    "the AI SDK's list": (id) => drain(open(api, `/ai-sdk/chat/${id}/messages`), '}]'),
  }
  for (const [route, job] of Object.entries(routes)) {
    for (const size of [10, 1000, 10_000]) {
      await measure(`${route}, ${size} messages`, async () => {
        const messages = times(size + 1, (n) => ({ id: `m${n}`, role: n % 2 ? 'assistant' : 'user', content: prose(100) }))
        const { thread } = await api.json('/api/threads', { messages: messages.slice(0, -1) })
        return () => job(thread.id, messages)
      })
    }
  }

  let huge = ''
  await measure('a turn of 1,000,000 tokens', async () => async () => (huge = await drain(chat({ model: 'huge' }))))
  await measure('its replay', async () => () => drain(open(api, huge)))

  for (const readers of [1, READERS]) {
    await measure(`a paced turn, read by ${readers}`, async () => {
      const { promise, resolve } = Promise.withResolvers<void>()
      gate.open = promise
      const first = await chat({ model: 'paced' })
      const others = await Promise.all(times(readers - 1, () => open(api, `/api/chat/replay/${first.headers['x-turn-id']}`)))
      return () => Promise.all([resolve(), ...[first, ...others].map((response) => drain(response))])
    }, 1)
  }

  let files: Json[] = []
  await measure('an upload of 8 MiB', async () => {
    const body = new FormData()
    body.set('file', new Blob([randomBytes(8 << 20)], { type: 'application/pdf' }), 'report.pdf')
    return async () => ({ files } = (await (await api.fetch('/api/chat/upload', { method: 'POST', body })).json()) as Json)
  })
  await measure('a turn that uses it', async () => () => drain(chat({ parts: [files[0].part] })))

  // The journal and the locks hold a turn only while it runs.
  const written = `SELECT pg_current_wal_insert_lsn() - '0/0', sum(pg_total_relation_size(relid))
                   FROM pg_stat_user_tables WHERE relname NOT IN ('journal', 'locks')`
  const bytes = async () => (await postgres.query(written))[0].split('|').map(Number)
  for (const [model, turns] of [['unpaced', 500], ['paced', 500], ['paced', 1]] as const) {
    // Or autovacuum would add what it writes for earlier jobs.
    await postgres.query('VACUUM ANALYZE')
    const before = await bytes()
    await Promise.all(times(turns, () => drain(chat({ model }))))
    const [wal, table] = (await bytes()).map((after, n) => round((after - before[n]) / (turns * MODELS[model][0] * TOKEN_BYTES)))
    // Tables grow by whole pages, which one turn does not fill.
    results[`${turns} ${model} at once, per byte of answer`] = { 'WAL bytes': wal, ...(turns > 1 && { 'table bytes': table }) }
  }

  node.signal('SIGTERM')
  await node.life.ended
  const [began, restarted] = [performance.now(), node.restart()]
  while (!(await api.fetch('/readyz').catch(() => false)) && node.life.child.exitCode === null) await sleep(1)
  results['start-up, until ready'] = { ms: round(performance.now() - began) }
  await restarted

  console.table(results)
  console.log({ machineLoad: machineLoad() })
})
