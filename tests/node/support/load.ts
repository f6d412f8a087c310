// A producer whose answer follows from its prompt, and a client that is light enough for thousands of streams.
import { Agent, createServer, type IncomingMessage, request } from 'node:http'
import { json } from 'node:stream/consumers'
import type { TestContext } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Api, Json } from './api.ts'
import { listen } from './net.ts'

/** A prompt. With `stamped`, each token is the time at which it was sent. */
export type Script = { name: string; tokens: number; pauseMs: number; stamped?: boolean }

export const tokenOf = (script: Script, n: number) => `${script.name}#${n} `
export const answerTo = (script: Script) => Array.from({ length: script.tokens }, (_, n) => tokenOf(script, n)).join('')
export const PROMPT_TOKENS = 7

type Listeners = { onCall?: (call: Json) => void; onComplete?: (receipt: Json, webhookId: string) => void }

/** Returns settings with the models `resumable`, `plain`, and `fallback`, whose first choice always fails. */
export async function startScriptedProduct(t: TestContext, { onCall, onComplete }: Listeners = {}) {
  const server = createServer({ noDelay: true }, async (incoming, response) => {
    const body = (await json(incoming).catch(() => undefined)) as Json | undefined
    if (!body) return
    if (incoming.url === '/broken') return void response.writeHead(403).end()
    if (incoming.url === '/complete') {
      onComplete?.(body.data, incoming.headers['webhook-id'] as string)
      return void response.end()
    }
    onCall?.(body)
    const script: Script = JSON.parse(body.prompt[0].text ?? body.prompt)
    const send = (event: Json) => response.write(`${JSON.stringify(event)}\n`)
    response.writeHead(200, { 'content-type': 'application/x-ndjson' })
    let n = Number(body.resume?.cursor ?? 0)
    for (; n < script.tokens && !response.destroyed; n += 1) {
      send({ type: 'text', text: script.stamped ? `${performance.now()} ` : tokenOf(script, n), cursor: `${n + 1}` })
      if (script.pauseMs) await sleep(script.pauseMs)
    }
    const usage = { promptTokens: PROMPT_TOKENS, completionTokens: script.tokens }
    if (n === script.tokens) send({ type: 'usage', usage, cursor: `${n + 1}` })
    response.end('{"type":"done"}\n')
  })
  const url = await listen(t, server)
  const producer = (name: string) => `${name} = { kind = "http", url = "${url}/${name}", resumable = ${name === 'resumable'} }`
  return `
[producers]
${['resumable', 'plain', 'broken'].map(producer).join('\n')}

[models]
default.chain = ["plain"]
plain.chain = ["plain"]
resumable.chain = ["resumable"]
fallback.chain = ["broken", "plain"]

[prices]
plain = { input = 1.25, output = 10 }
resumable = { input = 3, output = 15 }

[hooks]
timeout = "2s"
turn_complete = "${url}/complete"
`
}

const agent = new Agent({ keepAlive: true })

/** GETs, or POSTs if there is a body. The connection is given up after `silenceMs` without a byte. */
export function open(api: Api, path: string, body?: Json, silenceMs = 60_000) {
  const headers = { authorization: `Bearer ${api.key}`, 'content-type': 'application/json' }
  return new Promise<IncomingMessage>((resolve, reject) => {
    const sent = request(api.url + path, { method: body ? 'POST' : 'GET', headers, agent, timeout: silenceMs }, resolve)
    sent.on('error', reject).on('timeout', () => sent.destroy(new Error('silence')))
    sent.end(body && JSON.stringify(body))
  })
}

/** The numbered lines of a stream, exactly as they were sent. It throws if the stream breaks. */
export async function* linesOf(response: IncomingMessage) {
  let torn = ''
  for await (const text of response.setEncoding('utf8')) {
    const lines: string[] = (torn + text).split('\n')
    torn = lines.pop()!
    yield* lines.filter((line) => !line.startsWith('{"type":"heartbeat"'))
  }
}
