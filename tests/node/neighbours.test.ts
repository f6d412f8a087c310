// turnd between a real PgBouncer and a real nginx.
import assert from 'node:assert/strict'
import { test, type TestContext } from 'node:test'
import { events, readLog, textOf } from './support/api.ts'
import { startNginx } from './support/nginx.ts'
import { startPooledPostgres } from './support/postgres.ts'
import { DONE, startProduct, text } from './support/product.ts'
import { configFor, createTenant, startNode, startTurnd } from './support/turnd.ts'

/** Two nodes that start together on an empty database, so that both try to migrate it. */
async function twoNodesOnPgBouncer(t: TestContext, producerUrl: string) {
  const options = { config: configFor(producerUrl), env: { TURND_DATABASE_URL: await startPooledPostgres(t) } }
  const urls = await Promise.all([startNode(t, options), startNode(t, options)])
  const api = await createTenant(urls[0])
  return urls.map((url) => api.at(url))
}

test('behind PgBouncer, two nodes migrate and run many turns at once', async (t) => {
  const THREADS = 40
  // No first turn ends before all of them run.
  const allRunning = Promise.withResolvers<void>()
  const product = await startProduct(t, {
    async *'/turn'({ prompt, priorMessages }) {
      if (product.calls.length === THREADS) allRunning.resolve()
      yield text(prompt)
      await allRunning.promise
      yield text(` after ${priorMessages.length}`)
      yield DONE
    },
  })
  const nodes = await twoNodesOnPgBouncer(t, product.url)

  async function converse(thread: number) {
    const threadId = `thread-${thread}`
    const said: string[] = []
    for (let round = 0; round < 3; round += 1) {
      const [owner, other] = (thread + round) % 2 ? nodes : nodes.toReversed()
      const content = `${threadId} round ${round}`
      const turn = await owner.turn({ threadId, content })
      assert.equal(turn.text, `${content} after ${said.length}`)
      assert.equal(turn.receipt.status, 'complete')
      said.push(content, turn.text)

      assert.deepEqual(await readLog(await other.fetch(`/api/chat/replay/${turn.receipt.turnId}`)), turn.log)
      assert.deepEqual(await other.receipt(turn.receipt.turnId), turn.receipt)
      assert.deepEqual((await other.messages(threadId)).map((message) => message.content), said)
    }
  }
  await Promise.all(Array.from({ length: THREADS }, (_, thread) => converse(thread)))
})

test("behind PgBouncer, a node follows and cancels another node's turn", async (t) => {
  const product = await startProduct(t, {
    async *'/turn'(_turn, closed) {
      yield text('So far')
      await closed
    },
  })
  const [owner, other] = await twoNodesOnPgBouncer(t, product.url)

  const started = await owner.post('/api/chat', { threadId: 'shared', content: 'Hello' })
  const turnId = started.headers.get('x-turn-id')
  assert.deepEqual(await other.json('/api/chat/running?threadId=shared'), { running: [turnId] })

  const followed = []
  for await (const event of events(await other.fetch(`/api/chat/replay/${turnId}`))) {
    followed.push(event)
    if (event.type === 'text') await other.post(`/api/turns/${turnId}/cancel`, {})
  }
  assert.equal(textOf(followed), 'So far')
  assert.partialDeepStrictEqual(followed.at(-1), { type: 'turn_status', status: 'cancelled' })
  assert.deepEqual(followed, await readLog(started))
})

for (const accept of ['application/x-ndjson', 'text/event-stream']) {
  test(`through nginx with its default buffering, ${accept} deltas arrive one by one`, async (t) => {
    const deltas = ['one ', 'two ', 'three ', 'four ', 'five']
    // Each delta waits until the client has the one before, so a proxy that holds one back stalls the turn.
    let seen = Promise.withResolvers<void>()
    const product = await startProduct(t, {
      async *'/turn'() {
        for (const delta of deltas) {
          seen = Promise.withResolvers()
          yield text(delta)
          await seen.promise
        }
        yield DONE
      },
    })
    // Heartbeats would in time fill the proxy's buffer and push a held delta out.
    const direct = await startTurnd(t, { config: `${configFor(product.url)}[turns]\nheartbeat = "5m"` })
    const api = direct.at(await startNginx(t, direct.url))

    const response = await api.post('/api/chat', { threadId: 'proxied', content: 'Count' }, { accept })
    assert.match(response.headers.get('server')!, /^nginx/)
    assert.ok(response.headers.get('content-type')!.startsWith(accept))
    const log = []
    for await (const event of events(response)) {
      log.push(event)
      if (event.type === 'text') seen.resolve()
    }
    assert.deepEqual(log.filter(({ type }) => type === 'text').map((event) => event.text), deltas)
    assert.partialDeepStrictEqual(log.at(-1), { type: 'turn_status', status: 'complete' })
  })
}
