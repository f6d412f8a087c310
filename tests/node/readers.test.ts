// agent-app's published readers, unchanged, against the binary.
import assert from 'node:assert/strict'
import { hash } from 'node:crypto'
import { test, type TestContext } from 'node:test'
import { observeTurn, showTurn } from './support/agent-app.ts'
import { type Json, readLog, textOf } from './support/api.ts'
import { startCuttingProxy } from './support/cutting-proxy.ts'
import { DONE, startProduct, text } from './support/product.ts'
import { configFor, startTurnd } from './support/turnd.ts'

async function turndWith(t: TestContext, produce: Parameters<typeof startProduct>[1][string]) {
  const product = await startProduct(t, { '/turn': produce })
  return startTurnd(t, { config: configFor(product.url) })
}

test('an answer with reasoning and a tool', async (t) => {
  const call = { toolCallId: 'call-1', toolName: 'weather', args: { city: 'Zürich' } }
  const outcome = { ok: true, result: { celsius: 21 } }
  const usage = { promptTokens: 9, completionTokens: 4 }
  const api = await turndWith(t, () => [
    { type: 'reasoning', text: 'Look ' },
    { type: 'reasoning', text: 'it up.' },
    { type: 'tool_call', call },
    { type: 'tool_result', toolCallId: call.toolCallId, toolName: call.toolName, outcome },
    text('It is '),
    text('21 °C 🌤'),
    { type: 'usage', usage },
    DONE,
  ])

  await t.test('streamChatTurn', async () => {
    const { turnId, screen, resumes } = await showTurn(api, 'shown')
    assert.deepEqual(screen, {
      text: 'It is 21 °C 🌤',
      reasoning: 'Look it up.',
      toolCalls: [call],
      toolResults: [{ toolCallId: call.toolCallId, outcome }],
      usage,
      errors: [],
    })
    assert.equal(resumes, 0)
    assert.partialDeepStrictEqual(await api.receipt(turnId), { status: 'complete', finalText: screen.text })
  })

  await t.test('consumeTurnStream', async () => {
    const { turnId, log, observation, resumes } = await observeTurn(api, 'observed')
    const end = { streamId: turnId, lastSeq: log.length, outcome: 'completed', replayStatus: 'complete' }
    assert.partialDeepStrictEqual(observation, end)
    assert.equal(resumes, 0)
    assert.equal(textOf(log), 'It is 21 °C 🌤')
    assert.equal(textOf(log, 'reasoning'), 'Look it up.')
    assert.partialDeepStrictEqual(log, [{ type: 'tool_call', call }, { type: 'tool_result', outcome }])
  })
})

test('an answer that fails half-way', async (t) => {
  const api = await turndWith(t, () => [text('So far'), { type: 'error', data: { message: 'No luck.', retryable: false } }])

  await t.test('streamChatTurn', async () => {
    const { turnId, screen } = await showTurn(api, 'shown')
    const receipt = await api.receipt(turnId)
    assert.equal(receipt.status, 'error')
    assert.deepEqual(screen.errors, [receipt.error.message])
    assert.equal(screen.text, 'So far')
  })

  await t.test('consumeTurnStream', async () => {
    const { log, observation, resumes } = await observeTurn(api, 'observed')
    assert.partialDeepStrictEqual(observation, { lastSeq: log.length, outcome: 'failed', replayStatus: 'error' })
    assert.equal(resumes, 0)
    assert.equal(textOf(log), 'So far')
  })
})

test('a cancelled answer', async (t) => {
  const hangUps: Promise<unknown>[] = []
  const api = await turndWith(t, async function* (_turn, closed) {
    hangUps.push(closed)
    yield text('So far')
    await closed
  })
  const cancel = (turnId: string) => api.post(`/api/turns/${turnId}/cancel`, {})

  await t.test('streamChatTurn', async () => {
    const started = Promise.withResolvers<string>()
    const writing = Promise.withResolvers()
    const [{ turnId, screen, resumes }] = await Promise.all([
      showTurn(api, 'shown', { onTurnId: started.resolve, onText: writing.resolve }),
      writing.promise.then(() => started.promise).then(cancel),
    ])
    assert.equal(screen.text, 'So far')
    assert.deepEqual(screen.errors, [])
    assert.equal(resumes, 0)
    assert.partialDeepStrictEqual(await api.receipt(turnId), { status: 'cancelled', finalText: 'So far' })
  })

  await t.test('consumeTurnStream', async () => {
    const { log, observation } = await observeTurn(api, 'observed', (event, id) => event.type === 'text' && cancel(id))
    assert.partialDeepStrictEqual(observation, { lastSeq: log.length, outcome: 'failed', replayStatus: 'cancelled' })
    assert.equal(textOf(log), 'So far')
  })

  assert.equal((await Promise.all(hangUps)).length, 2, 'turnd hangs up on the producer of each turn')
})

test('a connection that is cut at a random byte', async (t) => {
  // The types alternate so that no deltas merge, and characters of several bytes let a cut fall inside one.
  const script: Json[] = Array.from({ length: 80 }, (_, n) => ({ type: n % 2 ? 'text' : 'reasoning', text: `${n} né 語 🙂 ` }))
  const [firstHalf, secondHalf] = [script.slice(0, 40), script.slice(40)]
  const firstHalfBytes = Buffer.byteLength(JSON.stringify(firstHalf))
  const seeds = Array.from({ length: 12 }, (_, n) => n + 1)

  // The second half waits for the first cut, so that this cut always hits a running turn.
  const firstCuts = new Map<string, Promise<void>>()
  const api = await turndWith(t, async function* ({ threadId }) {
    yield* firstHalf
    await firstCuts.get(threadId)
    yield* [...secondHalf, DONE]
  })

  /** A client whose first `cuts` responses break off, at bytes that follow from the thread's name. */
  async function unreliable(t: TestContext, threadId: string, cuts: number) {
    const { promise, resolve } = Promise.withResolvers<void>()
    firstCuts.set(threadId, promise)
    let responses = 0
    const draw = () => hash('sha256', `${threadId} ${responses}`, 'buffer').readUInt32BE() % firstHalfBytes
    return api.at(await startCuttingProxy(t, api.url, () => (++responses > cuts ? Infinity : draw()), resolve))
  }

  for (const seed of seeds) {
    await t.test(`streamChatTurn, which resumes only once, seed ${seed}`, async (t) => {
      const threadId = `shown-${seed}`
      const { screen, resumes } = await showTurn(await unreliable(t, threadId, 1), threadId)
      assert.equal(resumes, 1)
      assert.equal(screen.text, textOf(script))
      assert.equal(screen.reasoning, textOf(script, 'reasoning'))
      assert.deepEqual(screen.errors, [])
    })

    await t.test(`consumeTurnStream, cut on every connection, seed ${seed}`, async (t) => {
      const threadId = `observed-${seed}`
      const { turnId, log, observation, resumes } = await observeTurn(await unreliable(t, threadId, Infinity), threadId)
      assert.ok(resumes >= 2, `resumed ${resumes} times`)
      assert.partialDeepStrictEqual(observation, { outcome: 'completed', replayStatus: 'complete' })
      assert.equal(textOf(log), textOf(script))
      assert.deepEqual(log, await readLog(await api.fetch(`/api/chat/replay/${turnId}`)))
    })
  }
})
