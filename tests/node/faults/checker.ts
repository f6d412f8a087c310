// Holds what clients and the product saw against what is stored.
import { isDeepStrictEqual } from 'node:util'
import { type Api, type Json, textOf } from '../support/api.ts'
import { answerTo, PROMPT_TOKENS } from '../support/load.ts'
import type { Postgres } from '../support/postgres.ts'
import type { Evidence, Question } from './clients.ts'

/** All that is stored of one run. */
type Run = {
  tenant: string
  id: string
  status: string
  lastSeq: number
  receipt: Json
  log: string
  question: Json
  answer: Json | null
  ledger: Json[] | null
  isLatest: boolean
}

const RUNS = `
  SELECT jsonb_build_object(
    'tenant', tenant, 'id', id, 'status', status, 'lastSeq', last_seq,
    'receipt', r || jsonb_strip_nulls(jsonb_build_object('finalText', (
      SELECT string_agg(part->>'text', '') FROM receipts, jsonb_array_elements(answer::jsonb->'parts') part
      WHERE tenant = t.tenant AND id = t.id AND part->>'type' = 'text'
    ))),
    'log', (SELECT convert_from(string_agg(lines, '' ORDER BY last_seq), 'UTF8') FROM segments
            WHERE tenant = t.tenant AND turn_id = t.id),
    'question', (SELECT body::jsonb FROM messages
                 WHERE tenant = t.tenant AND thread_id = t.thread_id AND id = r->>'userMessageId'),
    'answer', (SELECT body::jsonb FROM messages
               WHERE tenant = t.tenant AND thread_id = t.thread_id AND id = r->>'assistantMessageId'),
    'ledger', (SELECT jsonb_agg(l ORDER BY attempt) FROM ledger l
               WHERE tenant = t.tenant AND settled_at = t.settled_at AND turn_id = t.id),
    'isLatest', EXISTS (SELECT FROM turn_keys WHERE tenant = t.tenant AND thread_id = t.thread_id AND turn_id = t.id)
  ) FROM turns t, LATERAL (SELECT receipt::jsonb OFFSET 0) parsed (r) WHERE status <> 'withdrawn'`

const RECEIPTS = `
  SELECT jsonb_build_object('tenantId', tenant, 'attempts', coalesce(receipt::jsonb #> '{modelFailover,attempts}', '[]')) FROM turns`

/** Each must find no row. */
const STRAYS = {
  'every turn settles': 'locks',
  'every queued turn starts': 'queue',
  'turn_complete is delivered': 'outbox',
  'the ledger has only settled turns':
    'ledger l WHERE NOT EXISTS (SELECT FROM turns WHERE tenant = l.tenant AND id = l.turn_id AND settled_at = l.settled_at)',
  "a limit's meter is the sum of the ledger": `tenants t WHERE limited
    AND (SELECT ARRAY[sum(tokens), sum(cost_usd)] FROM meters WHERE tenant = t.id AND user_id = '')
     <> (SELECT ARRAY[sum(input_tokens + output_tokens), sum(cost_usd)] FROM ledger WHERE tenant = t.id)`,
  'a repeated request makes no second message':
    "(SELECT FROM messages WHERE position % 2 = 0 GROUP BY tenant, body::jsonb->'parts' HAVING count(*) > 1) twice",
  'a message is answered completely at most once':
    "(SELECT FROM turns WHERE status = 'complete' GROUP BY receipt::jsonb->>'executionId' HAVING count(*) > 1) twice",
}

/** What must be the same in a receipt and in its `turn_complete`. */
export const gistOf = ({ status, finalText, usage, error }: Json) =>
  JSON.stringify([status, finalText, usage.inputTokens, usage.outputTokens, usage.costUsd, error?.code])

/** In units of 10^-12 USD, the finest that turnd counts. */
function exactly(usd: string) {
  const [whole, fraction = ''] = usd.split('.')
  return BigInt(whole + fraction.padEnd(12, '0'))
}

/** What `/admin/usage` would bill each tenant must be the sum of its receipts. */
async function checkBills(admin: Api, receipts: Json[], evidence: Evidence) {
  const { usage } = await admin.json('/admin/usage?from=2020-01-01&groupBy=tenant')
  const billed = usage.map((row: Json) => [row.tenantId, `${[row.turns, row.inputTokens, row.outputTokens, exactly(row.costUsd)]}`])
  const owed = [...Map.groupBy(receipts, ({ tenantId }) => tenantId)].map(([tenant, own]) => {
    const used: Json[] = own.flatMap(({ attempts }) => attempts).map(({ usage }) => usage)
    const sum = (name: string) => used.reduce((total, usage) => total + usage[name], 0)
    const cost = used.reduce((total, { costUsd }) => total + exactly((costUsd ?? 0).toFixed(12)), 0n)
    return [tenant, `${[own.length, sum('inputTokens'), sum('outputTokens'), cost]}`]
  })
  evidence.expect(isDeepStrictEqual(billed.toSorted(), owed.toSorted()), 'the ledger is the sum of the receipts', { billed, owed })
}

/** Adds to the evidence's violations, and returns how many runs ended in each way. */
export async function check(postgres: Postgres, admin: Api, evidence: Evidence) {
  for (const [promise, rows] of Object.entries(STRAYS)) {
    const [count] = await postgres.query(`SELECT count(*) FROM ${rows}`)
    evidence.expect(count === '0', promise, { count })
  }
  const receipts = await postgres.query(RECEIPTS)
  await checkBills(admin, receipts.map((row) => JSON.parse(row)), evidence)

  const outcomes: Record<string, number> = {}
  const count = (outcome: string) => (outcomes[outcome] = (outcomes[outcome] ?? 0) + 1)
  // A turn that was cancelled in its queue has no message, and never ran.
  const withdrawn = new Set(await postgres.query("SELECT id FROM turns WHERE status = 'withdrawn'"))
  const stored = new Set(withdrawn)
  withdrawn.forEach(() => count('withdrawn'))
  const pages = Math.ceil(evidence.questions.size / 5000)
  for (let page = 0; page < pages; page += 1) {
    for (const row of await postgres.query(`${RUNS} AND get_byte(uuid_send(id), 15) % ${pages} = ${page}`)) {
      const run: Run = JSON.parse(row)
      stored.add(run.id)
      count(run.receipt.error?.code ?? run.status)
      const question = evidence.questions.get(JSON.parse(textOf(run.question.parts)).name)!
      checkRun(run, question, (holds, promise, detail) => evidence.expect(holds, promise, { turn: run.id, ...detail }))
      const told = [...(evidence.announcements.get(run.id) ?? [])]
      evidence.expect(told.length === 1 && told[0].endsWith(gistOf(run.receipt)), 'turn_complete tells the receipt', { told, run })
    }
  }
  for (const { turnId, cancelled } of evidence.questions.values()) {
    evidence.expect(stored.has(turnId!), 'every turn settles', { turnId })
    evidence.expect(cancelled || !withdrawn.has(turnId!), 'only cancel stops a turn', { turnId })
  }
  for (const turnId of evidence.announcements.keys()) {
    evidence.expect(stored.has(turnId), 'turn_complete follows the commit', { turnId })
  }
  return outcomes
}

function checkRun(run: Run, question: Question, expect: (holds: unknown, promise: string, detail: Json) => void) {
  const { receipt, status, answer } = run
  const log: Json[] = run.log.trimEnd().split('\n').map((line) => JSON.parse(line))
  const [text, whole] = [textOf(log), answerTo(question.script)]

  for (const view of question.turnId === run.id ? question.views : []) {
    expect(view === run.log, 'what a client saw is what is committed', { view, stored: run.log })
  }
  expect(log.length === run.lastSeq && log.every(({ seq }, at) => seq === at + 1), 'one log', { log })
  expect(whole.startsWith(text), 'no token is lost or repeated', { text })
  expect(question.script.name.startsWith(`${run.tenant}/${receipt.threadId}/`), 'tenants do not mix', { receipt })

  const ends = log.filter(({ type }) => type === 'turn_status')
  expect(isDeepStrictEqual(ends, [{ seq: run.lastSeq, type: 'turn_status', status }]), 'a turn settles once', { ends })
  expect(receipt.status === status && receipt.finalText === text, 'the receipt tells the log', { receipt, text })
  if (text && (run.isLatest || answer?.turnId === run.id)) {
    // A later run that said nothing leaves an earlier run's answer, so only one that spoke is compared.
    expect(answer?.status === status && textOf(answer.parts) === text, 'the message tells the log', { answer, text })
  }
  if (status === 'complete') {
    const { inputTokens, outputTokens, estimated } = receipt.usage
    expect(text === whole, 'no cut-off answer is called complete', { text })
    expect(inputTokens === PROMPT_TOKENS && outputTokens === question.script.tokens && !estimated, 'usage is exact', { receipt })
  } else if (status === 'cancelled') {
    expect(question.cancelled, 'only cancel stops a turn', { receipt })
  } else {
    const { code, message } = receipt.error
    expect(code === 'NODE_LOST' || code === 'DATABASE_UNAVAILABLE', 'a turn fails only for a fault', { receipt })
    const couldResume = question.model === 'resumable' && text && !message.includes('node.max_adoptions')
    expect(!couldResume, 'a resumable turn goes on', { receipt })
  }

  const attempts: Json[] = receipt.modelFailover?.attempts ?? []
  if (question.model === 'fallback' && text) {
    const tells = (it: Json | null) => it?.requestedModel === 'broken' && it.servedModel === 'plain' && it.modelFailover.usedFallback
    const isTold = tells(receipt) && attempts[0].reason && (answer?.turnId !== run.id || tells(answer))
    expect(isTold && log.some(({ type }) => type === 'notice'), 'a downgrade is never silent', { receipt, answer })
  }
  const owed = attempts.map(({ usage }) => [usage.inputTokens, usage.outputTokens, usage.costUsd ?? null])
  const billed = run.ledger?.map((row) => [row.input_tokens, row.output_tokens, row.cost_usd])
  expect(isDeepStrictEqual(billed, owed.length ? owed : [[0, 0, null]]), 'the ledger tells the receipt', { billed, owed })
}
