// A plain client of turnd's routes.
import { fetchOk } from './net.ts'

export type Json = Record<string, any>

export class Api {
  readonly url: string
  readonly key: string

  constructor(url: string, key: string) {
    this.url = url
    this.key = key
  }

  /** The same caller at another address: a second node, or a proxy. */
  at(url: string) {
    return new Api(url, this.key)
  }

  /** `fetch` with this caller's key. Any status but 2xx fails the test. */
  fetch(path: string, init: RequestInit = {}) {
    const headers = new Headers(init.headers)
    headers.set('authorization', `Bearer ${this.key}`)
    return fetchOk(this.url + path, { ...init, headers })
  }

  post(path: string, body: Json, headers: Record<string, string> = {}) {
    const init = { method: 'POST', body: JSON.stringify(body) }
    return this.fetch(path, { ...init, headers: { 'content-type': 'application/json', ...headers } })
  }

  /** GETs, or POSTs if there is a body, and parses the answer. */
  async json(path: string, body?: Json) {
    const response = await (body ? this.post(path, body) : this.fetch(path))
    return (await response.json()) as Json
  }

  receipt(turnId: string) {
    return this.json(`/api/turns/${turnId}`)
  }

  async messages(threadId: string): Promise<Json[]> {
    return (await this.json(`/api/threads/${threadId}/messages`)).messages
  }

  /** Runs a turn to its end. */
  async turn(body: Json) {
    const log = await readLog(await this.post('/api/chat', body))
    return { log, text: textOf(log), receipt: await this.receipt(log[0].turnId) }
  }
}

/** The events of an NDJSON or SSE stream as they arrive, without heartbeats. */
export async function* events(response: Response): AsyncGenerator<Json> {
  const sse = response.headers.get('content-type')?.startsWith('text/event-stream')
  let torn = ''
  for await (const text of response.body!.pipeThrough(new TextDecoderStream())) {
    const lines = (torn + text).split('\n')
    torn = lines.pop()!
    const payloads = sse ? lines.filter((line) => line.startsWith('data:')).map((line) => line.slice(5)) : lines
    yield* payloads.map((payload) => JSON.parse(payload)).filter(({ type }) => type !== 'heartbeat')
  }
}

export const readLog = (response: Response) => Array.fromAsync(events(response))

export const textOf = (log: Json[], type = 'text') =>
  log.flatMap((event) => (event.type === type ? event.text : [])).join('')
