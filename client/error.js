/** A refusal by turnd, or a connection that could not be kept. A turn that ends in `error` is neither. */
export class TurndError extends Error {
  /** @override */
  name = 'TurndError'

  /**
   * @param {string} code
   * @param {string} message
   * @param {{ status?: number, body?: unknown, retryAfterMs?: number, cause?: unknown }} [details]
   */
  constructor(code, message, { status, body, retryAfterMs, cause } = {}) {
    super(message, cause === undefined ? undefined : { cause })
    /** The server's `code`, or the client's own `CONNECTION_LOST` or `UNEXPECTED_RESPONSE`. */
    this.code = code
    this.status = status
    /** The response's body, which a product's hook may have chosen. */
    this.body = body
    this.retryAfterMs = retryAfterMs
  }

  /** Whether the same request may well succeed in a moment. */
  get transient() {
    return this.status === undefined ? this.code === 'CONNECTION_LOST' : [408, 502, 503, 504].includes(this.status)
  }

  /** @param {string} message @param {unknown} [cause] */
  static lost(message, cause) {
    return new TurndError('CONNECTION_LOST', message, { cause })
  }

  /** @param {Response} response One that is not what was asked for. It may come from a proxy or a hook. */
  static async from(response) {
    const { status, headers } = response
    const body = await response.json().catch(() => undefined)
    const retryAfterMs = Number(headers.get('retry-after')) * 1000 || undefined
    const code = typeof body?.code === 'string' ? body.code : 'UNEXPECTED_RESPONSE'
    const message = typeof body?.error === 'string' ? body.error : `Got an unexpected response, with status ${status}.`
    return new TurndError(code, message, { status, body, retryAfterMs })
  }
}
