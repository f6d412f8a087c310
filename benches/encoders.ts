// Compares the CPU that the server spends on each wire format with what it spends on NDJSON. Linux only.
import assert from 'node:assert/strict'
import { readFileSync, readdirSync } from 'node:fs'
import { Agent, request } from 'node:http'
import { text as readText } from 'node:stream/consumers'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Api, Json } from '../tests/node/support/api.ts'
import { DONE, startProduct, text } from '../tests/node/support/product.ts'
import { configFor, createTenant, launchNode } from '../tests/node/support/turnd.ts'

const ROUNDS = Number(process.env.ROUNDS ?? 5)

type Format = { path: string; accept?: string; body: (threadId: string, content: string) => Json; end: string }
type Load = { clients: number; turnsEach: number; tokens: number; pauseMs: number }

// It has an idempotency key, since a message's id is one in the other protocols.
const native: Format = { path: '/api/chat', body: (threadId, content) => ({ threadId, turnId: 'm', content }), end: '"status":"complete"' }
const formats: Record<string, Format> = {
  NDJSON: native,
  SSE: { ...native, accept: 'text/event-stream' },
  'AI SDK': {
    path: '/ai-sdk/chat',
    body: (id, content) => ({ id, trigger: 'submit-message', messages: [{ id: 'm', role: 'user', parts: [text(content)] }] }),
    end: '"finishReason":"stop"',
  },
  'AG-UI': {
    path: '/ag-ui',
    body: (threadId, content) => ({ threadId, runId: 'r', messages: [{ id: 'm', role: 'user', content }] }),
    end: '"RUN_FINISHED"',
  },
}

// The first is nearly all per-token cost, and the second nearly all per-turn cost.
const loads: Record<string, Load> = {
  '250 turns at 40 tokens/s': { clients: 250, turnsEach: 1, tokens: 200, pauseMs: 25 },
  '20-token turns, 64 clients': { clients: 64, turnsEach: 50, tokens: 20, pauseMs: 0 },
}

/** In clock ticks: of a process alone, and together with its descendants, which are its PostgreSQL. */
function cpuOf(pid: number): { own: number; all: number } {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ')
  const [user, system, reapedUser, reapedSystem] = fields.slice(11, 15).map(Number)
  const children = readdirSync(`/proc/${pid}/task`).flatMap(
    (task) => readFileSync(`/proc/${pid}/task/${task}/children`, 'utf8').match(/\d+/g) ?? [],
  )
  const own = user + system
  return { own, all: children.reduce((sum, child) => sum + cpuOf(Number(child)).all, own + reapedUser + reapedSystem) }
}

const agent = new Agent({ keepAlive: true })

async function turn(api: Api, { path, accept = '*/*', body, end }: Format, load: Load) {
  const headers = { authorization: `Bearer ${api.key}`, accept }
  const answer = await new Promise<string>((resolve, reject) => {
    request(api.url + path, { method: 'POST', agent, headers }, (response) => resolve(readText(response)))
      .on('error', reject)
      .end(JSON.stringify(body(crypto.randomUUID(), JSON.stringify(load))))
  })
  assert.ok(answer.includes(end), `the turn did not complete: ${answer.slice(-300)}`)
}

async function apply(api: Api, format: Format, load: Load) {
  const client = async () => {
    for (let done = 0; done < load.turnsEach; done++) await turn(api, format, load)
  }
  await Promise.all(Array.from({ length: load.clients }, client))
}

const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1]

await test('each format beside NDJSON', async (t) => {
  const product = await startProduct(t, {
    async *'/turn'({ prompt }) {
      const { tokens, pauseMs }: Load = JSON.parse(prompt)
      for (let sent = 0; sent < tokens; sent++) {
        if (pauseMs) await sleep(pauseMs)
        yield text(sent % 10 ? ' word' : ' "né"\n')
      }
      yield DONE
    },
  })
  const node = await launchNode(t, { config: configFor(product.url) })
  const api = await createTenant(await node.listening('stderr'))

  const rows = []
  for (const [loadName, load] of Object.entries(loads)) {
    await apply(api, native, load)
    // Formats take turns, so that a database which grows, or a machine which slows down, weighs on all alike.
    const samples: { name: string; own: number; all: number }[] = []
    const order = Object.entries(formats)
    for (let round = 0; round < ROUNDS; round++, order.push(order.shift()!)) {
      for (const [name, format] of order) {
        const before = cpuOf(node.child.pid!)
        await apply(api, format, load)
        const after = cpuOf(node.child.pid!)
        samples.push({ name, own: after.own - before.own, all: after.all - before.all })
      }
    }
    const typical = (name: string, key: 'own' | 'all') => median(samples.filter((it) => it.name === name).map((it) => it[key]))
    const ratio = (name: string, key: 'own' | 'all') => Number((typical(name, key) / typical('NDJSON', key)).toFixed(2))
    for (const format of Object.keys(formats)) {
      rows.push({ load: loadName, format, ticks: typical(format, 'all'), server: ratio(format, 'all'), 'turnd alone': ratio(format, 'own') })
    }
  }
  console.table(rows)
})
