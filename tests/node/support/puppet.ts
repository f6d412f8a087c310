// An HTTP producer that says what its test tells it to, when it is told.
import { EventEmitter, on } from 'node:events'
import { PassThrough } from 'node:stream'
import type { TestContext } from 'node:test'
import type { Json } from './api.ts'
import { DONE, startProduct } from './product.ts'

/** `say` sends events, `end` sends the last ones and `done`, and `fail` an error in place of `done`. */
export type Attempt = {
  request: Json
  say(...events: Json[]): void
  end(...events: Json[]): void
  fail(retryable: boolean): void
}

export async function startPuppet(t: TestContext, more: Parameters<typeof startProduct>[1] = {}) {
  const emitter = new EventEmitter()
  const attempts = on(emitter, 'attempt')
  const product = await startProduct(t, {
    '/control': () => ({}),
    '/turn'(request, closed) {
      const stream = new PassThrough({ objectMode: true })
      const say = (...events: Json[]) => events.forEach((event) => stream.write(event))
      const end = (...events: Json[]) => (say(...events), stream.end(DONE))
      const fail = (retryable: boolean) => stream.end({ type: 'error', data: { message: 'The model broke.', retryable } })
      void closed.then(() => stream.end())
      emitter.emit('attempt', { request, say, end, fail })
      return stream
    },
    ...more,
  })
  const next = async () => (await attempts.next()).value![0] as Attempt
  return {
    ...product,
    /** The default model falls back from `app/large` to `app/small`. */
    config: `
[models.default]
chain = ["app/large", "app/small"]

[models.fast]
chain = ["app/small"]

[prices."app/large"]
input = 3.0
output = 15.0

[prices."app/small"]
input = 1.0
output = 5.0

[producers.app]
kind = "http"
url = "${product.url}/turn"
control_url = "${product.url}/control"
`,
    next,
    /** Fails an attempt and its retries, and returns the first attempt on another model. */
    async failOver(attempt: Attempt) {
      const { model } = attempt.request
      for (; attempt.request.model === model; attempt = await next()) attempt.fail(true)
      return attempt
    },
    /** The last message to the control URL. */
    heard: () => product.calls.findLast(({ path }) => path === '/control')?.body,
  }
}

export const reasoning = (text: string) => ({ type: 'reasoning', text })
export const toolCall = (toolName: string, args: Json) => ({ type: 'tool_call', call: { toolCallId: toolName, toolName, args } })
export const toolResult = (toolName: string, result: unknown) => ({ type: 'tool_result', toolCallId: toolName, toolName, outcome: { ok: true, result } })
export const usage = (promptTokens: number, completionTokens: number) => ({ type: 'usage', usage: { promptTokens, completionTokens } })
export const ask = (title: string, fields: Json[]) => ({ type: 'interaction', data: { request: { id: 'ask-1', title, answerSpec: { fields } } } })
