// A thread on the screen. The server's history is the truth: it is read before and after each turn, and in between the
// running turn is followed from its first line. So a reload, or a second tab, needs nothing that this tab remembers.

/** @import { Turnd } from '../../client/index.js' */
/** @import { Message, Queued, Thread, TurnRequest } from '../../client/types.js' */
import { TurndError } from '../../client/index.js'
import { button, callout } from '../ui/controls.js'
import { arrange, fill, h, paced } from '../ui/dom.js'
import { reason } from '../ui/format.js'
import { editableQuestion, question } from './question.js'
import { Reply } from './reply.js'

/** How near to the end a reader must be for the view to follow the answer. */
const NEAR_END_PX = 48

/**
 * @typedef {object} Listeners
 * @property {(thread: Thread) => void} onThread
 * @property {(running: boolean) => void} onRunning
 * @property {(request: Pick<TurnRequest, 'edit' | 'regenerate' | 'content' | 'parts'>) => Promise<void>} onBranch
 */

export class Conversation {
  #list = h('div', { class: 'messages' })
  #queue = h('div', { class: 'messages' })
  #trouble = h('div', { class: 'messages', role: 'status' })
  #news = h('div', { class: 'unseen', role: 'status' })
  element = h('div', { class: 'conversation' }, this.#list, this.#queue, this.#trouble, this.#news)

  #api
  #id
  #signal
  #listeners
  /** @type {Message[]} */
  #messages = []
  /** By message id and time, since another client's edit may keep the id. @type {Map<string, HTMLElement>} */
  #questions = new Map()
  /** By turn id, or by message id if it was imported. @type {Map<string, Reply>} */
  #replies = new Map()
  /** Turns from here that are still to be followed. One that fails at once leaves no other trace. @type {Set<string>} */
  #sent = new Set()
  /** The turn that is being followed, or the last that was. @type {string | undefined} */
  #current
  #isStarted = false
  #waiting = new AbortController()
  #pinned = true

  /** @param {Turnd} api @param {string} id @param {AbortSignal} signal @param {Listeners} listeners */
  constructor(api, id, signal, listeners) {
    this.#api = api
    this.#id = id
    this.#signal = signal
    this.#listeners = listeners
    let lastTop = 0
    this.element.addEventListener('scroll', () => {
      const { scrollTop, scrollHeight, clientHeight } = this.element
      // Only scrolling up lets go. The end also moves away when the answer grows.
      this.#pinned = scrollHeight - scrollTop - clientHeight < NEAR_END_PX || (this.#pinned && scrollTop >= lastTop)
      lastTop = scrollTop
    })
    const resizes = new ResizeObserver(() => this.#scroll())
    resizes.observe(this.element)
    signal.addEventListener('abort', () => resizes.disconnect())
    document.addEventListener('visibilitychange', () => this.#waiting.abort(), { signal })
  }

  /** Shows the thread and each of its turns from now on. */
  start() {
    if (this.#isStarted) return this.#waiting.abort()
    this.#isStarted = true
    fill(this.#trouble)
    this.#run().catch((error) => {
      this.#isStarted = false
      if (this.#signal.aborted) return
      this.#setRunning(false)
      fill(this.#trouble, callout(reason(error), 'danger', button('Try again', () => this.start())))
    })
  }

  /** @param {Omit<TurnRequest, 'threadId'> & Pick<TurnRequest, 'content' | 'parts'>} request */
  async send(request) {
    const turnId = await this.#api.submit({ ...request, threadId: this.#id }, this.#reading(this.#signal))
    // A message that steers belongs to the running turn.
    if (turnId !== this.#current) this.#sent.add(turnId)
    this.#pinned = true
    fill(this.#trouble)
    this.#scroll()
    this.start()
  }

  async cancel() {
    if (this.#current) await this.#api.cancel(this.#current)
  }

  async #run() {
    for (;;) {
      this.#waiting = new AbortController()
      // Asked before the messages are read, so that a turn which ends in between is in one or the other.
      const { running, queued } = await this.#api.queue(this.#id, { signal: this.#signal })
      const turnId = running ?? queued[0]?.turnId ?? this.#sent.values().next().value
      await this.#load(turnId)
      this.#showQueue(queued)
      if (turnId) await this.#follow(turnId)
      else await this.#idle()
    }
  }

  /** @param {string | undefined} turnId The turn that is to be followed. */
  async #load(turnId) {
    const { thread, messages } = await this.#api.messages(this.#id, { signal: this.#signal })
    const isNew = messages.at(-1)?.id !== this.#messages.at(-1)?.id
    if (turnId || isNew) this.#current = turnId
    if (turnId) this.#sent.delete(turnId)
    this.#messages = messages.filter((message) => message.status !== 'running')
    for (const message of this.#messages) if (message.role === 'assistant') this.#showStored(message)
    this.#listeners.onThread(thread)
    this.#setRunning(turnId !== undefined)
    this.#draw()
  }

  /** @param {boolean} running */
  #setRunning(running) {
    this.element.classList.toggle('running', running)
    this.#listeners.onRunning(running)
  }

  /** @param {Message} message */
  #showStored(message) {
    const { id, turnId, status } = message
    const isNew = !this.#replies.has(turnId ?? id)
    const reply = this.#reply(turnId ?? id, turnId)
    reply.show(message)
    if (!isNew || !turnId || status !== 'error') return
    // A message says that it failed, and only its receipt says why. The badge is shown either way.
    this.#api.receipt(turnId, { signal: this.#signal }).then(({ error }) => reply.fail(error), () => {})
  }

  /** @param {string} turnId */
  async #follow(turnId) {
    const turn = this.#api.follow(turnId, this.#reading(this.#signal))
    const reply = this.#reply(turnId)
    const show = () => {
      reply.show({ parts: turn.parts, status: turn.status })
      this.#scroll()
    }
    const repaint = paced(() => turn.settled || show())
    reply.show({ parts: turn.parts, status: 'running' })
    this.#news.textContent = 'Answering.'
    for await (const event of turn) {
      if (event.type === 'interaction') this.#news.textContent = `Waiting for you: ${event.data.request.title}`
      if (event.type === 'queue_update') this.#showQueue(event.data.queued)
      repaint()
    }
    reply.fail(turn.error)
    show()
    this.#news.textContent = `The turn has ended: ${turn.status}.`
  }

  /** @param {Queued[]} queued */
  #showQueue(queued) {
    const entry = (/** @type {Queued} */ { turnId, content }) => {
      const withdraw = () => {
        this.#sent.delete(turnId)
        return this.#api.cancel(turnId)
      }
      const element = question({ role: 'user', content, parts: [] })
      element.ariaLabel = 'Queued'
      element.classList.add('queued')
      element.append(h('small', {}, 'Queued', button('Withdraw', withdraw, { class: 'link' })))
      return element
    }
    fill(this.#queue, queued.filter(({ turnId }) => turnId !== this.#current).map(entry))
    this.#scroll()
  }

  /** Waits for a turn from anywhere. A hidden tab holds no connection, since a browser has only six for a host. */
  async #idle() {
    const signal = AbortSignal.any([this.#signal, this.#waiting.signal])
    try {
      if (signal.aborted) return
      if (document.hidden) await new Promise((wake) => signal.addEventListener('abort', wake))
      else await this.#api.nextTurn(this.#id, this.#reading(signal))
    } catch (error) {
      if (error instanceof TurndError) throw error
    }
  }

  /** @param {AbortSignal} signal */
  #reading(signal) {
    const onRetry = () => {
      fill(this.#trouble, callout('The connection was lost. Reconnecting…', 'plain'))
      this.#scroll()
    }
    return { signal, onRetry, onConnect: () => void fill(this.#trouble) }
  }

  /** @param {string} key @param {string | null} turnId */
  #reply(key, turnId = key) {
    // Only the last answer offers it. If that one left no message, the thread ends in its question or an earlier answer.
    const regenerate = () => this.#listeners.onBranch({ regenerate: this.#messages.at(-1)?.id })
    const reply = this.#replies.get(key) ?? new Reply(turnId, (answer) => this.#api.answer(this.#id, answer), regenerate)
    this.#replies.set(key, reply)
    return reply
  }

  #draw() {
    const elements = this.#messages.map((message) => {
      if (message.role === 'assistant') return this.#reply(message.turnId ?? message.id).element
      const key = `${message.id} ${message.createdAt}`
      const draw = message.role === 'user' ? editableQuestion : question
      const element = this.#questions.get(key) ?? draw(message, this.#listeners.onBranch)
      this.#questions.set(key, element)
      return element
    })
    // A turn that runs, or that ended without a word, has no stored message.
    const current = this.#current ? [this.#reply(this.#current).element] : []
    arrange(this.#list, [...new Set([...elements, ...current])])
    this.#scroll()
  }

  #scroll() {
    const end = this.element.scrollHeight
    if (this.#pinned) this.element.scrollTop = end
  }
}
