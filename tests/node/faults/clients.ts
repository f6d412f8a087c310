// Clients that hold conversations through whichever node answers, and keep all that they saw.
import type { IncomingMessage } from 'node:http'
import { text as readText } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Api, Json } from '../support/api.ts'
import { linesOf, open, type Script } from '../support/load.ts'
import type { Random } from './random.ts'

/** Three heartbeats. */
const SILENCE_MS = 3000
const GIVE_UP_MS = 90_000

/** One message, and what its clients did and saw. */
export type Question = {
  script: Script
  model: string
  /** How many messages the thread had been sent before. */
  index: number
  cancelled: boolean
  turnId?: string
  /** For each reader, all its lines, over however many connections. */
  views: string[]
}

export class Evidence {
  /** By the script's name. */
  readonly questions = new Map<string, Question>()
  /** By turn id, the different things that `turn_complete` was told. */
  readonly announcements = new Map<string, Set<string>>()
  readonly violations: string[] = []

  expect(holds: unknown, promise: string, detail: unknown) {
    if (!holds) this.violations.push(`${promise}: ${JSON.stringify(detail)}`)
  }
}

type Setting = { urls: string[]; evidence: Evidence; random: Random; tenant: string; api: Api; stranger: Api }

export class Conversation {
  readonly #setting: Setting
  readonly #threadId: string
  /** A request that got no answer may still arrive, and run a failed turn again. */
  #inDoubt = false

  constructor(threadId: string, setting: Setting) {
    this.#threadId = threadId
    this.#setting = setting
  }

  async hold(turns: number) {
    const { random, evidence, tenant } = this.#setting
    const reading: Promise<unknown>[] = []
    for (let index = 0; index < turns; index += 1) {
      const queues = random.chance(5)
      if (!queues) await Promise.all(reading)
      const [tokens, pauseMs] = random.chance(10) ? [random.between(10, 60), 100] : [random.between(1, 8), random.pick([0, 20])]
      const script = { name: `${tenant}/${this.#threadId}/${index}`, tokens, pauseMs }
      const model = random.pick(['resumable', 'resumable', 'plain', 'fallback'])
      const question: Question = { script, model, index, cancelled: random.chance(5), views: [] }
      evidence.questions.set(script.name, question)

      const body = { threadId: this.#threadId, content: JSON.stringify(script), model, turnId: `key-${index}` }
      const response = await this.#call('/api/chat', { ...body, ifBusy: queues ? 'queue' : 'reject' })
      if (!response) break
      const turnId = (question.turnId = response.headers['x-turn-id'] as string)
      reading.push(this.#read(question, response, random.chance(10)))
      if (random.chance(15)) reading.push(this.#read(question))
      if (random.chance(2)) reading.push(this.#pry(turnId))
      if (question.cancelled) {
        const cancel = () => this.#call(`/api/turns/${turnId}/cancel`, {})
        reading.push(sleep(random.between(0, tokens * pauseMs)).then(cancel).then((answer) => answer?.resume()))
      }
    }
    await Promise.all(reading)
  }

  #open(api: Api, path: string, body?: Json) {
    // Not seeded, so that the number of retries does not change what the conversation goes on to do.
    const { urls } = this.#setting
    return open(api.at(urls[Math.floor(Math.random() * urls.length)]), path, body, SILENCE_MS).catch(() => undefined)
  }

  /** Tries until a node accepts the request. */
  async #call(path: string, body?: Json) {
    const { api, evidence } = this.#setting
    for (const deadline = Date.now() + GIVE_UP_MS; Date.now() < deadline; await sleep(200)) {
      const response = await this.#open(api, path, body)
      if (response && response.statusCode! < 300) return response
      const refusal = { path, body, status: response?.statusCode, why: response && (await readText(response).catch(String)) }
      if (refusal.status === 409) {
        evidence.expect(this.#inDoubt, 'a thread is free by its last line', refusal)
      } else if (response && !(refusal.status === 503 && response.headers['retry-after'])) {
        return evidence.expect(false, 'a request is served, or told to come again', refusal)
      } else {
        this.#inDoubt ||= path === '/api/chat'
      }
    }
    evidence.expect(false, 'a request is served in the end', { path, body })
  }

  /** Reads a turn to its end. A reader that `leaves` hangs up after its third line, and comes back. */
  async #read(question: Question, first?: IncomingMessage, leaves = false) {
    const { evidence } = this.#setting
    const lines: string[] = []
    const hasEnded = () => lines.at(-1)?.includes('"type":"turn_status"')
    const deadline = Date.now() + GIVE_UP_MS
    for (let next = first; !hasEnded(); next = undefined) {
      const response = next ?? (await this.#call(`/api/chat/replay/${question.turnId}?fromSeq=${lines.length}`))
      if (!response) return
      try {
        for await (const line of linesOf(response)) {
          if (!line.startsWith(`{"seq":${lines.length + 1},`)) {
            return evidence.expect(false, 'one log', { turn: question.turnId, line, after: lines.at(-1) })
          }
          if (lines.push(line) === 3 && leaves) response.destroy(new Error('leaving'))
        }
        evidence.expect(hasEnded(), 'a stream ends cleanly only after turn_status', { turn: question.turnId, lines })
      } catch {
        await sleep(100)
      }
      if (Date.now() > deadline) return evidence.expect(false, 'every turn settles', { turn: question.turnId, lines })
    }
    question.views.push(`${lines.join('\n')}\n`)
  }

  async #pry(turnId: string) {
    const response = await this.#open(this.#setting.stranger, `/api/chat/replay/${turnId}`)
    response?.destroy()
    const status = response?.statusCode ?? 503
    this.#setting.evidence.expect(status === 404 || status === 503, 'tenants do not see each other', { turnId, status })
  }
}
