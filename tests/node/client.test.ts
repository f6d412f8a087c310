// The JavaScript client, against turnd, and against servers that misbehave as a proxy can.
import assert from 'node:assert/strict'
import { readFile } from 'node:fs/promises'
import { createServer, type ServerResponse } from 'node:http'
import { join } from 'node:path'
import { type TestContext, test } from 'node:test'
import { type Turn, Turnd } from '../../client/index.js'
import type { Json } from './support/api.ts'
import { run } from './support/child.ts'
import { startCuttingProxy } from './support/cutting-proxy.ts'
import { listen } from './support/net.ts'
import { CHECKOUT } from './support/paths.ts'
import { text } from './support/product.ts'
import { ask, reasoning, startPuppet, toolCall, toolResult, usage } from './support/puppet.ts'
import { startTurnd } from './support/turnd.ts'

async function readUntil(turn: Turn, type: string) {
  for await (const event of turn) if (event.type === type) return
  assert.fail(`the turn had no ${type}`)
}

test('the client against turnd', async (t) => {
  const puppet = await startPuppet(t)
  const api = await startTurnd(t, { config: puppet.config })
  const turnd = new Turnd({ url: api.url, key: api.key })

  /** Starts a turn, and leaves the loop that reads it. */
  async function begin(threadId: string, more: Json = {}) {
    const turn = turnd.chat({ threadId, content: 'Hello', ...more })
    await readUntil(turn, 'turn')
    return { turn, attempt: await puppet.next() }
  }
  const assertStored = async (turn: Turn, threadId: string) =>
    assert.deepEqual(turn.parts, (await turnd.messages(threadId)).messages.at(-1)?.parts)

  await t.test('folds a turn into the parts that are stored', async () => {
    const { turn, attempt } = await begin('parts')
    const plan = (status: string) => ({ type: 'plan.updated', data: { plan: { planId: 'p', status } } })
    attempt.say(reasoning('Hm.'), plan('pending'), toolCall('ls', { dir: '/' }), toolResult('ls', ['a']), plan('approved'))
    attempt.end({ type: 'product.own', n: 1 }, text('One '), text('file.'), usage(3, 2))
    await turn.finished()
    assert.deepEqual([turn.status, turn.text, turn.usage?.completionTokens], ['complete', 'One file.', 2])
    await assertStored(turn, 'parts')
  })

  await t.test('takes back what a failover retracts', async () => {
    const { turn, attempt } = await begin('failover')
    attempt.say(text('Wrong'))
    await readUntil(turn, 'text')
    assert.equal(turn.text, 'Wrong')
    ;(await puppet.failOver(attempt)).end(text('Right'))
    assert.equal((await turn.finished()).text, 'Right')
    await assertStored(turn, 'failover')
  })

  await t.test('answers an ask, steers, and cancels inside a tool', async () => {
    const { turn, attempt } = await begin('ask')
    attempt.say(ask('How many?', [{ type: 'number', name: 'n', label: 'N' }]))
    await readUntil(turn, 'interaction')
    await assert.rejects(turnd.answer('ask', { id: 'ask-1', outcome: 'accepted' }), { code: 'INVALID_INTERACTION_ANSWER', status: 400 })
    await turnd.answer('ask', { id: 'ask-1', outcome: 'accepted', data: { n: 2 } })
    assert.equal(await turnd.submit({ threadId: 'ask', content: 'Faster', ifBusy: 'steer' }), turn.id)
    attempt.say(toolCall('wait', {}))
    await readUntil(turn, 'tool_call')
    await turnd.cancel(turn.id!)
    const [asked, steered, tool] = (await turn.finished()).parts as Json[]
    assert.deepEqual([turn.status, asked.answers, steered.text, tool.state.status], ['cancelled', { n: 2 }, 'Faster', 'error'])
  })

  await t.test('reports a failed turn in its status, and a refusal by throwing', async () => {
    const { turn, attempt } = await begin('failed', { model: 'fast' })
    await assert.rejects(turnd.chat({ threadId: 'failed', content: 'Again' }).finished(), { code: 'chat_turn_in_flight', status: 409 })
    attempt.fail(false)
    await turn.finished()
    assert.equal(turn.status, 'error')
    assert.deepEqual(turn.error, (await turnd.receipt(turn.id!)).error)
  })

  await t.test('regenerates and edits', async () => {
    async function say(request: Json, answer: string) {
      const turn = turnd.chat({ threadId: 'branches', ...request }).finished()
      const attempt = await puppet.next()
      attempt.end(text(answer))
      assert.deepEqual([(await turn).text, attempt.request.priorMessages], [answer, []])
      return (await turnd.messages('branches')).messages
    }
    const [question, answer] = await say({ content: 'Hello' }, 'One')
    assert.deepEqual((await say({ regenerate: answer.id }, 'Two')).map(({ content }) => content), ['Hello', 'Two'])
    assert.deepEqual((await say({ edit: question.id, content: 'Hi' }, 'Three')).map(({ content }) => content), ['Hi', 'Three'])
  })

  await t.test('reads each line once through cuts at any byte', async (t) => {
    let cuts = 0
    const url = await startCuttingProxy(t, api.url, () => 40 + ((cuts * 37) % 200), () => cuts++)
    const turn = new Turnd({ url, key: api.key }).chat({ threadId: 'cut', content: 'Hello' })
    const events = Array.fromAsync(turn)
    const words = Array.from({ length: 12 }, (_, at) => `🙂é${at} `)
    ;(await puppet.next()).end(...words.flatMap((word) => [text(word), reasoning('.')]))
    assert.deepEqual(await events, await Array.fromAsync(turnd.follow(turn.id!)))
    assert.equal(turn.text, words.join(''))
    assert.ok(cuts >= 5, `only ${cuts} cuts`)
    assert.equal((await turnd.messages('cut')).messages.length, 2)
  })

  await t.test('hears of a turn that someone else starts, with an upload', async () => {
    await turnd.request('POST', '/api/threads', { body: { id: 'a/b ü' } })
    const next = turnd.nextTurn('a/b ü')
    const [{ part }] = await turnd.upload([new File(['hi'], 'a.txt', { type: 'text/plain' })])
    const turnId = await turnd.submit({ threadId: 'a/b ü', parts: [part] })
    assert.equal(await next, turnId)
    const attempt = await puppet.next()
    attempt.end(text('Read.'))
    assert.equal(attempt.request.prompt[0].url, 'data:text/plain;base64,aGk=')
  })

  await t.test('the snippets in the docs run', async (t) => {
    const page = await readFile(join(CHECKOUT, 'docs/clients/javascript.md'), 'utf8')
    const blocks = Array.from(page.matchAll(/```js\n([^]*?)```/g), ([, code]) => code)
    const input = blocks.join('').replace("'turnd-client'", "'./client/index.js'")
    const env = { TURND_URL: api.url, TURND_API_KEY: api.key }
    const output = run(t, process.execPath, ['--input-type=module'], { input, env, cwd: CHECKOUT })
    for (const answer of ['Hi there.', 'Hi again.', 'Salut.']) (await puppet.next()).end(text(answer))
    assert.match(await output, /Hi there\.\ncomplete\n$/)
    assert.deepEqual((await turnd.messages('hello')).messages.map(({ content }) => content), ['Bonjour', 'Salut.'])
  })
})

type Step = (response: ServerResponse) => void
const LOG = [{ type: 'turn', turnId: 't' }, text('a'), text('b'), { type: 'turn_status', status: 'complete' }]
const lines = (...seqs: number[]) => seqs.map((seq) => `${JSON.stringify({ seq, ...LOG[seq - 1] })}\n`).join('')
const stream = (response: ServerResponse) => response.writeHead(200, { 'content-type': 'application/x-ndjson' })
const ends = (body: string): Step => (response) => stream(response).end(body)

/** Answers each request with the next step, and with the last one from then on. */
async function scripted(t: TestContext, ...steps: Step[]) {
  const requests: { url?: string; body: string }[] = []
  const server = createServer(async (request, response) => {
    requests.push({ url: request.url, body: (await request.toArray()).join('') })
    steps[Math.min(requests.length, steps.length) - 1](response)
  })
  return { url: await listen(t, server), requests }
}

const BROKEN: Record<string, Step> = {
  'ends cleanly': ends(lines(1, 2)),
  'ends within a line': ends(lines(1, 2, 3).slice(0, -1)),
  'skips a line': ends(lines(1, 2, 4)),
  'has a line that is not JSON': ends(`${lines(1, 2)}<html>\n`),
  'goes silent': (response) => stream(response).write(lines(1, 2)),
}
for (const [how, step] of Object.entries(BROKEN)) {
  test(`a stream that ${how} is resumed from the cursor`, async (t) => {
    const { url, requests } = await scripted(t, step, ends(lines(2, 3, 4)))
    const turn = await new Turnd({ url: `${url}/under`, idleMs: 500 }).follow('t').finished()
    assert.deepEqual([turn.status, turn.text], ['complete', 'ab'])
    assert.equal(requests.at(-1)?.url, '/under/api/chat/replay/t?fromSeq=2')
  })
}

test('a request without an answer is sent again under one key, with longer pauses', async (t) => {
  const gateway: Step = (response) => response.writeHead(502).end('Bad Gateway')
  const { url, requests } = await scripted(t, (response) => response.destroy(), gateway, gateway, ends(lines(1, 2, 3, 4)))
  const pauses: number[] = []
  const onRetry = (_: unknown, pauseMs: number) => pauses.push(pauseMs)
  await new Turnd({ url }).chat({ threadId: 't', content: 'Hello' }, { onRetry }).finished()
  assert.match(JSON.parse(requests[0].body).turnId, /^[0-9a-f]{32}$/)
  assert.deepEqual(requests, Array(4).fill(requests[0]))
  assert.ok(pauses[0] < pauses[1] && pauses[1] < pauses[2], `${pauses}`)
})

test('a turn that cannot be read to its end throws, and is not settled', async (t) => {
  const { url } = await scripted(t, ends(lines(1, 2)))
  const turn = new Turnd({ url, retryForMs: 100 }).follow('t')
  await assert.rejects(turn.finished(), { code: 'CONNECTION_LOST', message: /retryForMs/ })
  assert.deepEqual([turn.status, turn.text], ['running', 'a'])
})

test("a product's own reply is not taken for an empty turn", async (t) => {
  const { url } = await scripted(t, (response) => response.writeHead(200, { 'content-type': 'application/json' }).end('{"handoff":1}'))
  const [turnd, request] = [new Turnd({ url }), { threadId: 't', content: 'Hello' }]
  const expected = { code: 'UNEXPECTED_RESPONSE', body: { handoff: 1 } }
  await assert.rejects(turnd.chat(request).finished(), expected)
  await assert.rejects(turnd.submit(request), expected)
})

test('a signal ends the wait for a Retry-After', async (t) => {
  const { url } = await scripted(t, (response) => response.writeHead(503, { 'retry-after': '3600' }).end())
  const reader = new AbortController()
  const onRetry = (_: unknown, pauseMs: number) => setImmediate(() => reader.abort(new Error(`${pauseMs >= 3_600_000}`)))
  await assert.rejects(new Turnd({ url }).follow('t', { signal: reader.signal, onRetry }).finished(), { message: 'true' })
})
