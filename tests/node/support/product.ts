// Plays the product behind turnd: its producer, its control URL and its hooks.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { text as readText } from 'node:stream/consumers'
import type { TestContext } from 'node:test'
import type { Json } from './api.ts'
import { listen } from './net.ts'

/** Answers with one JSON object, or with events, which are streamed. `closed` settles when the answer is over. */
type Route = (body: Json, closed: Promise<unknown>) => Json | Iterable<Json> | AsyncIterable<Json>

export type Call = { path: string; headers: Record<string, string>; raw: string; body: Json }

export const text = (delta: string) => ({ type: 'text', text: delta })
export const DONE = { type: 'done' }

/** Serves the routes, and records each call to them. */
export async function startProduct(t: TestContext, routes: Record<string, Route>) {
  const calls: Call[] = []
  const server = createServer(async (request, response) => {
    const raw = await readText(request)
    const call = { path: request.url!, headers: request.headers as Call['headers'], raw, body: JSON.parse(raw) }
    calls.push(call)

    const answer = routes[call.path](call.body, once(response, 'close'))
    if (Symbol.iterator in answer || Symbol.asyncIterator in answer) {
      response.writeHead(200, { 'content-type': 'application/x-ndjson' })
      for await (const event of answer as AsyncIterable<Json>) response.write(`${JSON.stringify(event)}\n`)
      response.end()
    } else {
      response.writeHead(200, { 'content-type': 'application/json' }).end(JSON.stringify(answer))
    }
  })
  return { url: await listen(t, server), calls }
}
