// The turn inspector: the receipt, each attempt, and the log as a timeline or as it was written.

/** @import { Turnd } from '../../client/index.js' */
/** @import { Attempt, Receipt, Status, TurnEvent } from '../../client/types.js' */
/** @import { Context } from '../shell.js' */
import { go, href } from '../route.js'
import { button, callout, copyButton, form, segments } from '../ui/controls.js'
import { badge, card, empty, facts, loader, mono, page, stats, table } from '../ui/data.js'
import { fill, h, keepingFocus, paced } from '../ui/dom.js'
import { count, counted, dateTime, duration, json, reason, UNKNOWN, usd } from '../ui/format.js'
import { stepRow, steps } from './timeline.js'

/** A log can have tens of thousands of lines, so they are shown this many at a time. */
const ROWS = 200

/** @param {Turnd} api @param {Context} context */
export function inspector(api, { id, signal }) {
  if (!id) return lookup()
  const summary = loader({ signal }, () => api.receipt(id, { signal }), (receipt) => {
    fill(details, receiptCard(receipt))
    return overview(receipt, () => api.cancel(id))
  })
  const details = h('div')
  const log = logCard(api, id, signal, summary.refresh)
  return page(
    { title: 'Turn', about: [mono(id), copyButton('Copy turn id', () => id)] },
    summary.element,
    h('div', { class: 'columns' }, log, details),
  )
}

function lookup() {
  const input = h('input', { name: 'turn', 'aria-label': 'Turn id', placeholder: 'Turn id', required: true, autofocus: true })
  const open = () => go('turns', input.value.trim())
  return page(
    { title: 'Inspector', about: 'What happened in a turn: its timeline, its attempts, its receipt and its raw events.' },
    form({ class: 'lookup' }, open, input, h('button', { class: 'button primary' }, 'Inspect')),
    empty('inspect', 'Pick a turn', 'Paste the X-Turn-Id of a response, or choose Inspect under an answer in the playground.'),
  )
}

/** @param {Receipt} receipt @param {() => unknown} cancel */
function overview({ status, error, finishReason, usage, durationMs, servedModel, requestedModel, modelFailover }, cancel) {
  const isOpen = status === 'running' || status === 'queued'
  const attempts = modelFailover?.attempts ?? []
  return [
    stats([
      ['Status', badge(status), isOpen ? button('Cancel turn', cancel, { class: 'link' }) : finishReason && `finish reason: ${finishReason}`],
      ['Answered by', servedModel ?? UNKNOWN, modelFailover?.usedFallback && `in place of ${requestedModel}`],
      ['Duration', isOpen ? UNKNOWN : duration(durationMs)],
      ['Tokens', count(usage.inputTokens + usage.outputTokens), `${count(usage.inputTokens)} in, ${count(usage.outputTokens)} out${usage.estimated ? ', estimated' : ''}`],
      ['Cost', usd(usage.costUsd), usage.costUsd === null && 'no price is set'],
    ]),
    error && callout(`${error.message} (${error.code})`),
    attempts.length > 0 && attemptsCard(attempts, status),
  ]
}

/** @param {Attempt} attempt @param {boolean} isLast @param {Status} status */
function outcome({ ok }, isLast, status) {
  if (!ok) return badge(isLast && status === 'error' ? 'failed' : 'abandoned', 'danger')
  return status === 'complete' ? badge('served', 'good') : badge(status)
}

/** @param {Attempt[]} attempts @param {Status} status */
const attemptsCard = (attempts, status) =>
  card(
    'Attempts',
    table(attempts, [
      ['Model', ({ model }) => mono(model)],
      ['Outcome', (attempt) => outcome(attempt, attempt === attempts.at(-1), status)],
      ['Reason', (attempt) => attempt.reason ?? UNKNOWN, 'wide'],
      ['Input', ({ usage }) => count(usage.inputTokens), 'number'],
      ['Output', ({ usage }) => count(usage.outputTokens), 'number'],
      ['Cost', ({ usage }) => usd(usage.costUsd), 'number'],
    ]),
  )

/** @param {Receipt} receipt */
function receiptCard(receipt) {
  const { usage } = receipt
  const list = facts([
    ['Thread', h('a', { href: href('chat', receipt.threadId) }, mono(receipt.threadId))],
    ['Execution', mono(receipt.executionId)],
    ['Tenant', receipt.tenantId],
    ['User', receipt.userId],
    ['Started', dateTime(receipt.startedAt)],
    ['Requested model', receipt.requestedModel],
    ['Producer', receipt.servedProvider],
    ['Reasoning tokens', count(usage.reasoningTokens)],
    ['Cached tokens', `${count(usage.cacheReadTokens)} read, ${count(usage.cacheWriteTokens)} written`],
    ['Left out', counted(receipt.omittedMessages, 'message')],
    ['Gated', receipt.gated ? 'Yes' : 'No'],
    ['Metadata', receipt.metadata && mono(JSON.stringify(receipt.metadata))],
  ])
  const whole = h('details', {}, h('summary', {}, 'As JSON'), h('pre', {}, json(receipt)))
  return card('Receipt', [list, whole], copyButton('Copy receipt', () => json(receipt)))
}

/** @param {Turnd} api @param {string} id @param {AbortSignal} signal @param {() => unknown} onNews */
function logCard(api, id, signal, onNews) {
  /** @type {TurnEvent[]} */
  const events = []
  const [body, trouble] = [h('div', { class: 'log' }), h('div', { class: 'log' })]
  let [isRaw, most] = [false, ROWS]

  function draw() {
    const lines = isRaw ? events : steps(events)
    const row = (/** @type {(typeof lines)[number]} */ line) => ('seq' in line ? h('li', {}, JSON.stringify(line)) : stepRow(line))
    const more = () => {
      most *= 4
      draw()
    }
    const ndjson = () => events.map((event) => `${JSON.stringify(event)}\n`).join('')
    keepingFocus(body, () =>
      fill(
        body,
        h('ol', { class: isRaw ? 'raw' : 'timeline' }, lines.slice(0, most).map(row)),
        events.length > 0 && h('footer', {}, counted(events.length, 'event'), copyButton('Copy events', ndjson), lines.length > most && button('Show more', more)),
      ),
    )
  }

  async function read() {
    const repaint = paced(draw)
    for await (const event of api.follow(id, { signal })) {
      events.push(event)
      repaint()
      if (event.type === 'turn_status' || event.type === 'retract') onNews()
    }
  }
  read().catch((error) => signal.aborted || fill(trouble, callout(reason(error), 'plain')))

  const choose = (/** @type {string} */ name) => {
    isRaw = name === 'Raw events'
    draw()
  }
  return card('Log', [body, trouble], segments('Form of the log', ['Timeline', 'Raw events'], choose))
}

/**
 * A turn's id. It is a link only for the tenant that is signed in, since the admin key reads nobody's turns.
 * @param {{ turnId: string, tenantId: string }} turn @param {string | undefined} ownTenant
 */
export function turnLink({ turnId, tenantId }, ownTenant) {
  const short = mono(`…${turnId.slice(-12)}`)
  const name = tenantId === ownTenant ? h('a', { href: href('turns', turnId) }, short) : short
  return h('span', { class: 'id', title: turnId }, name, copyButton(`Copy ${turnId}`, () => turnId))
}
