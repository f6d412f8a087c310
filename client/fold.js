/** @import { AskPart, Part, PlanPart, ToolPart, TurnEvent } from './types.js' */

/**
 * Turns events into the parts of a message, as the server does. A part that changes is replaced by a new object, so a
 * view can tell by identity what to draw again.
 */
export class Fold {
  /** @type {Part[]} */
  parts = []
  /**
   * How to undo each piece of text, reasoning and tool call. `offset` is zero if the piece began its part.
   * @type {{ seq: number, at: number, offset: number }[]}
   */
  #pieces = []

  get text() {
    return this.parts.reduce((text, part) => (part.type === 'text' ? text + part.text : text), '')
  }

  /** @param {TurnEvent} event */
  apply(event) {
    switch (event.type) {
      case 'text':
      case 'reasoning':
        return this.#extend(event.seq, event.type, event.text)
      case 'tool_call':
        return this.#tool(event.seq, event.call, { input: event.call.args })
      case 'tool_result': {
        const { ok, result, message = 'The tool failed.' } = event.outcome
        return this.#tool(event.seq, event, {
          status: ok ? 'completed' : 'error',
          ...(result !== undefined && { output: result }),
          ...(!ok && { error: message }),
          ...(typeof event.label === 'string' && { title: event.label }),
        })
      }
      case 'notice':
      case 'steer': {
        const { seq: _, ...part } = event
        return void this.parts.push(part)
      }
      case 'interaction':
        return void this.parts.push({ ...event.data.request, type: 'interaction', status: 'pending' })
      case 'interaction.cancel': {
        const { id, reason } = event.data
        return this.#closeAsk(id, { status: reason === 'timeout' ? 'expired' : 'cancelled', cancelReason: reason })
      }
      case 'interaction.answered': {
        const { id, outcome, answers = {} } = event.data
        return this.#closeAsk(id, { status: outcome === 'accepted' ? 'answered' : 'declined', answers })
      }
      case 'retract':
        return this.#retract(event.toSeq)
      default:
        if (event.type.startsWith('plan.')) this.#plan(/** @type {Extract<TurnEvent, { type: `plan.${string}` }>} */ (event))
    }
  }

  /** @param {number} seq @param {'text' | 'reasoning'} type @param {string} more */
  #extend(seq, type, more) {
    if (!more) return
    const last = this.parts.at(-1)
    const before = last?.type === type ? last.text : ''
    const at = this.parts.length - (before ? 1 : 0)
    this.parts[at] = { type, text: before + more }
    this.#pieces.push({ seq, at, offset: before.length })
  }

  /**
   * @param {number} seq
   * @param {{ toolCallId: string, toolName: string }} call
   * @param {Partial<ToolPart['state']>} news
   */
  #tool(seq, { toolCallId: id, toolName: tool }, news) {
    let at = this.parts.findLastIndex((part) => part.type === 'tool' && part.id === id)
    if (at < 0) {
      at = this.parts.push({ type: 'tool', id, tool, state: { status: 'running', input: null } }) - 1
      this.#pieces.push({ seq, at, offset: 0 })
    }
    const part = /** @type {ToolPart} */ (this.parts[at])
    this.parts[at] = { ...part, state: { ...part.state, ...news } }
  }

  /** @param {string} id @param {Partial<AskPart>} end */
  #closeAsk(id, end) {
    const at = this.parts.findLastIndex((part) => part.type === 'interaction' && part.id === id)
    const ask = this.parts[at]
    if (ask?.type === 'interaction' && ask.status === 'pending') this.parts[at] = { ...ask, ...end }
  }

  /** @param {Extract<TurnEvent, { type: `plan.${string}` }>} event */
  #plan({ data, properties }) {
    const plan = data?.plan ?? properties?.plan
    const planId = plan?.planId ?? plan?.id
    if (typeof planId !== 'string') return
    const at = this.parts.findIndex((part) => part.type === 'plan' && part.planId === planId)
    /** @type {PlanPart} */
    const part = { status: 'pending', ...plan, type: 'plan', planId }
    this.parts[at < 0 ? this.parts.length : at] = part
  }

  /** @param {number} toSeq */
  #retract(toSeq) {
    const voided = this.#pieces.splice(this.#pieces.findLastIndex(({ seq }) => seq <= toSeq) + 1)
    // Undoing from the end keeps the positions of the earlier pieces valid.
    for (const { at, offset } of voided.reverse()) {
      const part = this.parts[at]
      if (offset > 0 && 'text' in part) this.parts[at] = { ...part, text: part.text.slice(0, offset) }
      else this.parts.splice(at, 1)
    }
  }
}
