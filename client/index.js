/** @import * as Wire from './types.js' */
import { TurndError } from './error.js'
import { Transport } from './transport.js'
import { Turn } from './turn.js'

export { Fold } from './fold.js'
export { Turn, TurndError }

/** A client of turnd's native routes. */
export class Turnd {
  #transport

  /** @param {Wire.Options} options */
  constructor(options) {
    this.#transport = new Transport(options)
  }

  /**
   * A turn that is sent when it is first read.
   * @param {Wire.TurnRequest} request @param {Wire.ReadOptions} [options]
   */
  chat(request, options = {}) {
    return new Turn(this.#transport, complete(request), options)
  }

  /**
   * Sends a turn without reading it, and returns its id once it is admitted.
   * @param {Wire.TurnRequest} request @param {Wire.ReadOptions} [options]
   * @returns {Promise<string>}
   */
  async submit(request, options = {}) {
    const sent = { body: complete(request), headers: { prefer: 'respond-async' }, signal: options.signal }
    const backoff = this.#transport.backoff(options)
    for (;;) {
      try {
        const body = await this.request('POST', '/api/chat', sent)
        if (typeof body?.turnId === 'string') return body.turnId
        throw new TurndError('UNEXPECTED_RESPONSE', 'The product answered in place of a turn.', { body })
      } catch (error) {
        await backoff.after(error)
      }
    }
  }

  /**
   * A turn that exists, running or not, from its first line.
   * @param {string} turnId @param {Wire.ReadOptions} [options]
   */
  follow(turnId, options = {}) {
    return new Turn(this.#transport, turnId, options)
  }

  /**
   * The id of the thread's running turn, and the turns that wait behind it.
   * @param {string} threadId @param {Wire.Abortable} [options]
   * @returns {Promise<{ running: string | null, queued: Wire.Queued[] }>}
   */
  queue(threadId, options) {
    return this.request('GET', `${thread(threadId)}/queue`, options)
  }

  /**
   * Waits until the thread has a running turn, whoever starts it, and returns its id.
   * @param {string} threadId @param {Wire.ReadOptions} [options]
   * @returns {Promise<string>}
   */
  async nextTurn(threadId, options = {}) {
    const { signal, onConnect } = options
    const backoff = this.#transport.backoff(options)
    for (;;) {
      try {
        for await (const line of this.#transport.lines('GET', `${thread(threadId)}/stream`, { signal, onConnect })) {
          if (line.type === 'turn') return line.turnId
          backoff.progressed()
        }
      } catch (error) {
        await backoff.after(error)
      }
    }
  }

  /** Stops a turn, and keeps its partial answer. @param {string} turnId @returns {Promise<Wire.Receipt>} */
  cancel(turnId) {
    return this.request('POST', `${turn(turnId)}/cancel`)
  }

  /** @param {string} turnId @param {Wire.Abortable} [options] @returns {Promise<Wire.Receipt>} */
  receipt(turnId, options) {
    return this.request('GET', turn(turnId), options)
  }

  /** Answers an ask. @param {string} threadId @param {Wire.Answer} answer */
  async answer(threadId, answer) {
    await this.request('POST', '/api/chat/interactions', { body: { threadId, ...answer } })
  }

  /**
   * Put the `part` of each result in a turn's `parts`.
   * @param {Iterable<File>} files @param {Wire.Abortable} [options]
   * @returns {Promise<Wire.Upload[]>}
   */
  async upload(files, options) {
    const body = new FormData()
    for (const file of files) body.append('file', file)
    return (await this.request('POST', '/api/chat/upload', { ...options, body })).files
  }

  /**
   * @param {{ limit?: number, offset?: number } & Wire.Abortable} [options]
   * @returns {Promise<{ threads: Wire.Thread[], total: number }>}
   */
  threads({ signal, ...query } = {}) {
    return this.request('GET', '/api/threads', { query, signal })
  }

  /**
   * @param {string} threadId @param {Wire.Abortable} [options]
   * @returns {Promise<{ thread: Wire.Thread, messages: Wire.Message[] }>}
   */
  messages(threadId, options) {
    return this.request('GET', `${thread(threadId)}/messages`, options)
  }

  /**
   * @param {string} threadId @param {{ title?: string, metadata?: Wire.JsonObject }} changes
   * @returns {Promise<Wire.Thread>}
   */
  async updateThread(threadId, changes) {
    return (await this.request('PATCH', thread(threadId), { body: changes })).thread
  }

  /** @param {string} threadId */
  async deleteThread(threadId) {
    await this.request('DELETE', thread(threadId))
  }

  /**
   * Calls any route that answers with JSON, once.
   * @param {string} method @param {string} path @param {Wire.RequestOptions} [options]
   */
  request(method, path, options) {
    return this.#transport.json(method, path, options)
  }
}

/** 128 random bits in hex. `crypto.randomUUID` is missing on pages that are served over plain HTTP. */
export function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, '0')).join('')
}

/** @param {Wire.TurnRequest} request */
const complete = (request) => ({ ...request, turnId: request.turnId ?? randomId(), canRetract: request.canRetract ?? true })
/** @param {string} id */
const thread = (id) => `/api/threads/${encodeURIComponent(id)}`
/** @param {string} id */
const turn = (id) => `/api/turns/${encodeURIComponent(id)}`
