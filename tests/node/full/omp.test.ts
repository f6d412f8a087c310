// The omp producer around the real omp, with a scripted model.
import assert from 'node:assert/strict'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { test } from 'node:test'
import type { Json } from '../support/api.ts'
import { listen } from '../support/net.ts'
import { ompCases } from '../support/omp-cases.ts'
import { PROVIDER_KEY, REAL_OMP, startAgents } from '../support/omp.ts'

ompCases(() => REAL_OMP)

test("omp uses a tool through Anthropic's Messages API", async (t) => {
  const replies = [
    ['tool_use', { type: 'tool_use', id: 'toolu_1', name: 'bash', input: {} }, { type: 'input_json_delta', partial_json: '{"command":"echo $((6 * 7))"}' }],
    ['end_turn', { type: 'text', text: '' }, { type: 'text_delta', text: 'Done.' }],
  ]
  const requests: Json[] = []
  const server = createServer(async (request, response) => {
    const [stop_reason, content_block, delta] = replies[requests.length]
    requests.push({ path: request.url, key: request.headers['x-api-key'], body: await json(request) })
    const events = [
      { type: 'message_start', message: { id: 'm', role: 'assistant', model: 'main', content: [], usage: { input_tokens: 100, output_tokens: 0 } } },
      { type: 'content_block_start', index: 0, content_block },
      { type: 'content_block_delta', index: 0, delta },
      { type: 'content_block_stop', index: 0 },
      { type: 'message_delta', delta: { stop_reason }, usage: { output_tokens: 10 } },
      { type: 'message_stop' },
    ]
    response.writeHead(200, { 'content-type': 'text/event-stream' })
    response.end(events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join(''))
  })
  const { api } = await startAgents(t, REAL_OMP, { default: '' }, { kind: 'anthropic', url: await listen(t, server) })
  const { receipt } = await api.turn({ threadId: 't', content: 'Multiply.', effort: 'low' })
  const usage = { inputTokens: 200, outputTokens: 20, estimated: false }
  assert.partialDeepStrictEqual(receipt, { status: 'complete', finalText: 'Done.', usage })
  assert.partialDeepStrictEqual(requests[1], { path: '/v1/messages', key: PROVIDER_KEY, body: { model: 'main', thinking: {} } })
  assert.match(JSON.stringify(requests[1].body.messages.at(-1)), /tool_result.*42/)
})
