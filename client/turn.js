/** @import { Failure, ReadOptions, Status, TokenCounts, TurnEvent, TurnRequest } from './types.js' */
/** @import { Transport } from './transport.js' */
import { TurndError } from './error.js'
import { Fold } from './fold.js'

/**
 * A turn as far as it has been read. Iterating it yields each event once and in order, over as many connections as
 * that takes, and ends only after `turn_status`. Leaving the loop does not stop the turn, and a later loop goes on.
 */
export class Turn {
  /** The replay handle, from the first event on. @type {string | undefined} */
  id
  /** The last line that was read. */
  seq = 0
  /** `queued` until the first event. @type {Status} */
  status = 'queued'
  /** @type {Failure | undefined} */
  error
  /** @type {TokenCounts | undefined} */
  usage
  #fold = new Fold()
  #transport
  #request
  #options

  /** @param {Transport} transport @param {string | TurnRequest} source @param {ReadOptions} options */
  constructor(transport, source, options) {
    this.#transport = transport
    this.#options = options
    if (typeof source === 'string') this.id = source
    else this.#request = source
  }

  /** The answer so far, without what was retracted. */
  get text() {
    return this.#fold.text
  }

  /** Its text, reasoning, tools, asks and notices, in the form of a stored message's `parts`. */
  get parts() {
    return [...this.#fold.parts]
  }

  get settled() {
    return this.status !== 'queued' && this.status !== 'running'
  }

  /** Reads to the end. Look at `status` afterwards: a turn that failed or was cancelled has ended too. */
  async finished() {
    for await (const event of this) void event
    return this
  }

  /** @returns {AsyncGenerator<TurnEvent, void>} */
  async *[Symbol.asyncIterator]() {
    const backoff = this.#transport.backoff(this.#options)
    while (!this.settled) {
      try {
        for await (const line of this.#connect()) {
          if (line.type === 'heartbeat') {
            backoff.progressed()
          } else if (line.seq > this.seq) {
            if (line.seq !== this.seq + 1) throw TurndError.lost(`The stream skipped line ${this.seq + 1}.`)
            backoff.progressed()
            this.#apply(line)
            yield line
            if (this.settled) return
          }
        }
      } catch (error) {
        await backoff.after(error)
      }
    }
  }

  #connect() {
    const { signal } = this.#options
    const onConnect = (/** @type {Response} */ { headers }) => {
      this.id ??= headers.get('x-turn-id') ?? undefined
      this.#options.onConnect?.()
    }
    // Sending it again is safe, since it carries an idempotency key.
    if (this.id === undefined) return this.#transport.lines('POST', '/api/chat', { body: this.#request, signal, onConnect })
    const path = `/api/chat/replay/${encodeURIComponent(this.id)}`
    return this.#transport.lines('GET', path, { query: { fromSeq: this.seq }, signal, onConnect })
  }

  /** @param {TurnEvent} event */
  #apply(event) {
    this.seq = event.seq
    this.status = event.type === 'turn_status' ? event.status : 'running'
    if (event.type === 'turn') this.id = event.turnId
    else if (event.type === 'usage') this.usage = event.usage
    else if (event.type === 'error') this.error = event.data
    this.#fold.apply(event)
  }
}
