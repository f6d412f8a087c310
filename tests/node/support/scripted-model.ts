// An OpenAI-compatible server that gives the replies of a script, in order.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import type { TestContext } from 'node:test'
import type { Json } from './api.ts'
import { listen } from './net.ts'

export type Reply = {
  /** Refuses the request, and quotes its key as real providers do. */
  status?: number
  reasoning?: string
  text?: string | string[]
  tool?: [name: string, args: Json]
  /** What the reply waits for before it ends. */
  until?: Promise<unknown>
  /** Breaks the connection in place of ending. */
  cut?: boolean
}

export const USAGE = { prompt_tokens: 100, completion_tokens: 10 }
export const SUMMARY = 'A summary of all that was said.'
export const NEVER = new Promise(() => {})

export async function startModel(t: TestContext) {
  const replies: Reply[] = []
  const requests: { body: Json; raw: string; key?: string; closed: Promise<unknown> }[] = []
  const server = createServer(async (request, response) => {
    const [body, key] = [(await json(request)) as Json, request.headers.authorization]
    requests.push({ body, raw: JSON.stringify(body.messages), key, closed: once(response, 'close') })
    // An agent offers no tools when it compacts.
    const reply = replies.shift() ?? (body.tools?.length ? { status: 400 } : { text: SUMMARY })
    if (reply.status) {
      response.writeHead(reply.status, { 'retry-after-ms': '5' })
      return response.end(JSON.stringify({ error: { message: `Refused ${key}` } }))
    }
    const send = (chunk: Json) => response.write(`data: ${JSON.stringify({ id: 'r', model: body.model, ...chunk })}\n\n`)
    const delta = (delta: Json, finish_reason?: string) => send({ choices: [{ index: 0, delta, finish_reason }] })
    response.writeHead(200, { 'content-type': 'text/event-stream' })
    if (reply.reasoning) delta({ reasoning_content: reply.reasoning })
    for (const content of [reply.text ?? []].flat()) delta({ content })
    if (reply.tool) {
      const call = { name: reply.tool[0], arguments: JSON.stringify(reply.tool[1]) }
      delta({ tool_calls: [{ index: 0, id: `call_${requests.length}`, type: 'function', function: call }] })
    }
    await reply.until
    if (reply.cut) return response.write(': cut\n\n', () => response.socket!.end())
    delta({}, reply.tool ? 'tool_calls' : 'stop')
    send({ choices: [], usage: USAGE })
    response.end('data: [DONE]\n\n')
  })
  /** Forgets the requests so far, and sets the next replies. */
  function script(...next: Reply[]) {
    requests.length = 0
    replies.splice(0, Infinity, ...next)
  }
  return { url: await listen(t, server), requests, script }
}
