// The turns that every client is put through. A question's first word names its scene.
import { connect, createServer, type Socket } from 'node:net'
import type { TestContext } from 'node:test'
import { Api, type Json } from './api.ts'
import { listen } from './net.ts'
import { DONE, startProduct, text } from './product.ts'
import { configFor, startTurnd } from './turnd.ts'

export const PLAIN = 'Grüße, "all" \\ \n\r\0\u2028 🙂'
export const CALL = { toolCallId: 'call-1', toolName: 'weather', args: { city: 'Zürich' } }
export const FILE = { type: 'file', mediaType: 'text/plain', url: 'data:text/plain;base64,aGk=' }

const reasoning = (delta: string) => ({ type: 'reasoning', text: delta })
const call = (args: Json = CALL.args) => ({ type: 'tool_call', call: { ...CALL, args } })
const result = (outcome: Json) => ({ type: 'tool_result', toolCallId: CALL.toolCallId, toolName: CALL.toolName, outcome })
const ask = (request: Json) => ({ type: 'interaction', data: { request: { id: 'ask-1', ...request } } })
const region = { type: 'select', name: 'region', label: 'Region', options: [{ value: 'eu', label: 'EU' }] }

/** `next` waits until the test releases the turn, or until its ask is answered. */
type Stage = { turn: Json; count: number; closed: Promise<unknown>; next: () => Promise<Json> }

const scenes: Record<string, (stage: Stage) => Iterable<Json> | AsyncIterable<Json>> = {
  plain: () => [text(PLAIN), { type: 'usage', usage: { promptTokens: 9, completionTokens: 4 } }, DONE],
  count: ({ count }) => [text(`Answer ${count}`), DONE],
  long: () => [text('Cut'), { ...DONE, finishReason: 'length' }],
  tools: () => [
    reasoning('Look it up.'),
    call({}),
    call(),
    result({ ok: true, result: { celsius: 21 } }),
    text('It is 21 °C.'),
    FILE,
    { type: 'progress', data: { done: 1 } },
    DONE,
  ],
  error: () => [text('So far'), { type: 'error', data: { message: 'No luck.', retryable: false } }],
  async *question({ next }) {
    yield* [text('Asking. '), ask({ title: 'Which region?', answerSpec: { fields: [region] } })]
    const { outcome, data } = await next()
    yield* [text(outcome === 'accepted' ? `Off to ${data.region}.` : 'Staying.'), DONE]
  },
  async *approval({ next }) {
    yield* [text('May I? '), call(), ask({ kind: 'permission', title: 'Run it?', subject: { type: 'tool', toolName: CALL.toolName } })]
    const ok = (await next()).outcome === 'accepted'
    yield* [result(ok ? { ok, result: 'sunny' } : { ok, message: 'Denied.' }), text(ok ? 'Done.' : 'Left it.'), DONE]
  },
  async *stuck({ closed }) {
    yield* [text('Working.'), call()]
    await closed
  },
  async *slow({ next }) {
    yield* [reasoning('Hm.'), text('First half, ')]
    await next()
    yield* [text('second half.'), DONE]
  },
  async *failover({ turn, next }) {
    if (turn.attempt > 1) return yield* [text('Right.'), DONE]
    yield* [reasoning('Void.'), text('Wrong')]
    await next()
  },
}

/** Starts turnd with the scenes as its producer. Its client is a user, behind a proxy that `drop` cuts. */
export async function startScenes(t: TestContext) {
  const cues = new Map<string, PromiseWithResolvers<Json>>()
  const cue = (threadId: string) => cues.getOrInsertComputed(threadId, () => Promise.withResolvers())
  const turnsOf = (threadId: string): Json[] =>
    product.calls.filter(({ path, body }) => path === '/turn' && body.threadId === threadId).map(({ body }) => body)
  const product = await startProduct(t, {
    '/turn'(turn, closed) {
      const [scene] = (typeof turn.prompt === 'string' ? turn.prompt : turn.prompt[0].text).split(' ')
      const next = () => cue(turn.threadId).promise.finally(() => cues.delete(turn.threadId))
      return scenes[scene]({ turn, count: turnsOf(turn.threadId).length, closed, next })
    },
    '/control'(message) {
      if (message.type === 'answer') cue(message.executionId.split(':')[1]).resolve(message)
      return {}
    },
  })
  const config = configFor(product.url, `control_url = "${product.url}/control"\n[turns]\nheartbeat = "50ms"\ncool_down = "1ms"`)
  const tenant = await startTurnd(t, { config })
  const asUser = async (userId: string) => new Api(tenant.url, (await tenant.json('/api/tokens', { userId })).token)
  const api = await asUser('ada')

  const sockets = new Set<Socket>()
  const proxy = createServer((client) => {
    const upstream = connect(Number(new URL(api.url).port), '127.0.0.1')
    sockets.add(client)
    client.on('error', () => {}).on('close', () => upstream.destroy())
    upstream.on('error', () => {}).on('close', () => client.end())
    client.pipe(upstream).pipe(client)
  })
  const baseUrl = await listen(t, proxy)

  let threads = 0
  return {
    api,
    tenant,
    asUser,
    turnsOf,
    /** What a snippet needs, for a new thread. */
    place: () => ({ baseUrl, token: api.key, threadId: `thread-${++threads}` }),
    release: (threadId: string) => cue(threadId).resolve({}),
    drop: () => sockets.forEach((socket) => socket.destroy()),
    /** Starts a turn on the native route. */
    async begin(body: Json): Promise<string> {
      return ((await (await api.post('/api/chat', body, { prefer: 'respond-async' })).json()) as Json).turnId
    },
    settled: async (turnId: string) =>
      (await (await api.fetch(`/api/turns/${turnId}`, { headers: { prefer: 'wait=30' } })).json()) as Json,
    cancel: (turnId: string) => api.post(`/api/turns/${turnId}/cancel`, {}),
    /** The active branch, as what each message says. */
    stored: async (threadId: string) => (await api.messages(threadId)).map(({ content }) => content),
  }
}

export const until = (t: TestContext, check: () => unknown) => t.waitFor(check, { interval: 5, timeout: 30_000 })

/** The status and the code of a refusal. */
export async function refusal({ url, key }: Api, path: string, body?: Json) {
  const init = body && { method: 'POST', body: JSON.stringify(body) }
  const response = await fetch(url + path, { ...init, headers: key ? { authorization: `Bearer ${key}` } : {} })
  return [response.status, ((await response.json()) as Json).code]
}
