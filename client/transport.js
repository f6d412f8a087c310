/** @import { Line, Options, ReadOptions, RequestOptions } from './types.js' */
import { TurndError } from './error.js'

const NDJSON = 'application/x-ndjson'
const FIRST_PAUSE_MS = 100
const LONGEST_PAUSE_MS = 5000

/** Requests, and streams of lines. Whatever the network does wrong comes out as a transient {@link TurndError}. */
export class Transport {
  #base
  #options

  /** @param {Options} options */
  constructor(options) {
    this.#base = new URL(options.url, globalThis.location?.href)
    if (!this.#base.pathname.endsWith('/')) this.#base.pathname += '/'
    this.#options = options
  }

  /** @param {string} method @param {string} path @param {RequestOptions} [options] */
  async send(method, path, { body, query = {}, headers: own, signal } = {}) {
    const { key, headers: shared, fetch = globalThis.fetch } = this.#options
    const url = new URL(`./${path.replace(/^\//, '')}`, this.#base)
    for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, `${value}`)
    const headers = new Headers({ ...shared, ...own })
    if (key) headers.set('authorization', `Bearer ${typeof key === 'function' ? await key() : key}`)
    if (body && !(body instanceof FormData)) headers.set('content-type', 'application/json')
    const payload = body instanceof FormData ? body : body && JSON.stringify(body)
    // Without `no-store`, a browser makes a second request for a URL wait until the first one's stream is over.
    const response = await overNetwork(fetch(url, { method, headers, body: payload, signal, cache: 'no-store' }), signal)
    if (!response.ok) throw await TurndError.from(response)
    return response
  }

  /**
   * @param {string} method @param {string} path @param {RequestOptions} [options]
   * @returns {Promise<any>}
   */
  async json(method, path, options) {
    const response = await this.send(method, path, options)
    if (response.status === 204) return undefined
    if (!response.headers.get('content-type')?.includes('json')) throw await TurndError.from(response)
    return overNetwork(response.json(), options?.signal)
  }

  /**
   * The whole lines of one response. It always ends by throwing: only the reader knows when it has had enough.
   * @param {string} method @param {string} path
   * @param {RequestOptions & { onConnect?: (response: Response) => void }} options
   * @returns {AsyncGenerator<Line, never>}
   */
  async *lines(method, path, { onConnect, ...options }) {
    const { idleMs = 45_000 } = this.#options
    const connection = new AbortController()
    const signal = AbortSignal.any([connection.signal, ...(options.signal ? [options.signal] : [])])
    /** Time that the reader takes between two lines is not silence. @type {<T>(step: Promise<T>) => Promise<T>} */
    const inTime = (step) => {
      const timer = setTimeout(() => connection.abort(TurndError.lost(`Nothing came for ${idleMs} ms (idleMs).`)), idleMs)
      return step.finally(() => clearTimeout(timer))
    }
    try {
      const response = await inTime(this.send(method, path, { ...options, headers: { accept: NDJSON }, signal }))
      if (!response.body || !response.headers.get('content-type')?.startsWith(NDJSON)) {
        throw await inTime(TurndError.from(response))
      }
      onConnect?.(response)
      const [reader, decoder] = [response.body.getReader(), new TextDecoder()]
      let torn = ''
      for (;;) {
        const { done, value } = await inTime(overNetwork(reader.read(), signal))
        if (done) throw TurndError.lost('The stream ended before the turn did.')
        const lines = decoder.decode(value, { stream: true }).split('\n')
        lines[0] = torn + lines[0]
        torn = lines.pop() ?? ''
        for (const line of lines) {
          signal.throwIfAborted()
          if (line.trim()) yield parse(line)
        }
      }
    } finally {
      connection.abort()
    }
  }

  /** @param {ReadOptions} options */
  backoff(options) {
    return new Backoff(this.#options.retryForMs ?? 300_000, options)
  }
}

/** @param {string} line @returns {Line} */
function parse(line) {
  try {
    return JSON.parse(line)
  } catch (cause) {
    throw TurndError.lost('The stream has a line that is not JSON.', cause)
  }
}

/** @template T @param {Promise<T>} step @param {AbortSignal} [signal] */
async function overNetwork(step, signal) {
  try {
    return await step
  } catch (cause) {
    signal?.throwIfAborted()
    throw TurndError.lost('The connection to turnd failed.', cause)
  }
}

/** The pauses between tries. They are random, so that a node's clients do not all come back at once. */
class Backoff {
  #patienceMs
  #options
  #failures = 0
  #failingSince = 0

  /** @param {number} patienceMs @param {ReadOptions} options */
  constructor(patienceMs, options) {
    this.#patienceMs = patienceMs
    this.#options = options
  }

  progressed() {
    this.#failures = 0
  }

  /** Waits for the next try, or throws if there is to be none. @param {unknown} error */
  async after(error) {
    const { signal, onRetry } = this.#options
    signal?.throwIfAborted()
    if (!(error instanceof TurndError && error.transient)) throw error
    if (this.#failures === 0) this.#failingSince = performance.now()
    if (performance.now() - this.#failingSince >= this.#patienceMs) {
      const message = `${error.message} Gave up after ${this.#patienceMs} ms (retryForMs).`
      throw new TurndError(error.code, message, { ...error, cause: error })
    }
    const ceiling = Math.min(FIRST_PAUSE_MS * 2 ** this.#failures++, LONGEST_PAUSE_MS)
    const pauseMs = (error.retryAfterMs ?? 0) + (ceiling * (1 + Math.random())) / 2
    onRetry?.(error, pauseMs)
    await new Promise((resolve) => {
      const wake = () => {
        clearTimeout(timer)
        signal?.removeEventListener('abort', wake)
        resolve(undefined)
      }
      const timer = setTimeout(wake, signal?.aborted ? 0 : pauseMs)
      signal?.addEventListener('abort', wake)
    })
    signal?.throwIfAborted()
  }
}
