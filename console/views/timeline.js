// A turn's log as steps: runs of deltas are one step, and what was retracted stays in sight, struck out.

/** @import { TurnEvent } from '../../client/types.js' */
import { badge } from '../ui/data.js'
import { h } from '../ui/dom.js'
import { count, counted } from '../ui/format.js'

const EXCERPT = 280

/** @typedef {{ event: TurnEvent, last: number, text: string, retracted: boolean }} Step */

/** @param {TurnEvent[]} events */
export function steps(events) {
  const retractions = events.filter((event) => event.type === 'retract')
  /** @type {Step[]} */
  const found = []
  for (const event of events) {
    const text = event.type === 'text' || event.type === 'reasoning' ? event.text : ''
    const retractable = Boolean(text) || event.type === 'tool_call'
    const retracted = retractable && retractions.some(({ toSeq, seq }) => toSeq < event.seq && event.seq < seq)
    const step = found.at(-1)
    if (text && step?.event.type === event.type && step.retracted === retracted) {
      step.text += text
      step.last = event.seq
    } else {
      found.push({ event, last: event.seq, text, retracted })
    }
  }
  return found
}

/** @param {Step} step */
export function stepRow(step) {
  const { event, last, retracted } = step
  const [tone, title, detail = ''] = describe(step)
  return h(
    'li',
    { class: `${tone}${retracted ? ' retracted' : ''}` },
    h('code', { title: 'seq' }, last > event.seq ? `${event.seq}–${last}` : `${last}`),
    h(
      'div',
      {},
      h('strong', {}, title),
      retracted && badge('retracted', 'warning'),
      detail && h('p', {}, detail.length > EXCERPT ? `${detail.slice(0, EXCERPT).toWellFormed()}…` : detail),
    ),
  )
}

/** @param {Step} step @returns {[tone: string, title: string, detail?: string]} */
function describe({ event, text }) {
  switch (event.type) {
    case 'turn':
      return ['plain', 'Admitted']
    case 'session.run.started':
      return ['plain', 'Run started']
    case 'session.run.completed':
      return ['plain', 'Run completed']
    case 'session.run.failed':
      return ['danger', 'Run failed']
    case 'text':
    case 'reasoning':
      return ['live', `${event.type === 'text' ? 'Text' : 'Reasoning'}, ${counted(text.length, 'character')}`, text]
    case 'tool_call':
      return ['live', `Called ${event.call.toolName}`, JSON.stringify(event.call.args)]
    case 'tool_result': {
      const { ok, result, message } = event.outcome
      return ok ? ['good', `${event.toolName} returned`, JSON.stringify(result)] : ['danger', `${event.toolName} failed`, message]
    }
    case 'usage':
      return ['plain', 'Usage', `${count(event.usage.promptTokens)} in, ${count(event.usage.completionTokens)} out`]
    case 'notice':
      return ['warning', 'Notice', event.text]
    case 'steer':
      return ['live', 'Steered', event.text]
    case 'queue_update':
      return ['plain', `${counted(event.data.queued.length, 'turn')} queued`]
    case 'retract':
      return ['warning', `Retracted to line ${event.toSeq}`]
    case 'interaction':
      return ['live', 'Asked', event.data.request.title]
    case 'interaction.answered':
      return ['good', `Ask ${event.data.outcome}`, JSON.stringify(event.data.answers)]
    case 'interaction.cancel':
      return ['warning', 'Ask withdrawn', event.data.reason]
    case 'error':
      return ['danger', event.data.code, event.data.message]
    case 'turn_status':
      return [{ complete: 'good', error: 'danger', cancelled: 'warning' }[event.status], `Settled: ${event.status}`]
    default:
      return ['plain', event.type, JSON.stringify({ ...event, seq: undefined, type: undefined })]
  }
}
