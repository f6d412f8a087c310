// A producer asks a person, through agent-app's published client.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { createInteractionAnswerSubmitter } from '@tangle-network/agent-app/web-react'
import { InteractionRequestSchema } from '@tangle-network/agent-interface'
import { showTurn } from './support/agent-app.ts'
import type { Json } from './support/api.ts'
import { DONE, startProduct, text } from './support/product.ts'
import { configFor, startTurnd } from './support/turnd.ts'

const options = [{ value: 'eu', label: 'EU' }, { value: 'us', label: 'US' }]
const region = { type: 'select', name: 'region', label: 'Region', required: true, options }
const question = { id: 'ask-1', kind: 'question', title: 'Which region?', answerSpec: { fields: [region] } }

test('the client shows an ask, and the turn goes on after the answer', async (t) => {
  // Quotes, non-ASCII text and fractions are where two ways of writing canonical JSON differ.
  const fields = [region, { type: 'number', name: 'share', label: 'Share "α" 🙂', required: false, min: 1e-7, max: 5 }]
  const answered = Promise.withResolvers<Json>()
  const product = await startProduct(t, {
    async *'/turn'() {
      yield { type: 'interaction', data: { request: { ...question, answerSpec: { fields } } } }
      yield text(`Deploying to ${(await answered.promise).data.region}.`)
      yield DONE
    },
    '/control'(message) {
      answered.resolve(message)
      return {}
    },
  })
  const api = await startTurnd(t, { config: configFor(product.url, `control_url = "${product.url}/control"`) })

  const shown = Promise.withResolvers<Json>()
  // The client logs an ask that it finds invalid, and goes on waiting.
  t.mock.method(console, 'error', (...why: unknown[]) => shown.reject(new Error(why.join(' '))))
  const turn = showTurn(api, 'deploy', { onInteraction: shown.resolve })
  const card = await Promise.race([shown.promise, turn])
  assert.deepEqual(card, { id: 'ask-1', kind: 'question', title: 'Which region?', fields, status: 'pending' })

  const { interactions } = await api.json('/api/chat/interactions?threadId=deploy')
  assert.deepEqual(interactions.map((ask: Json) => InteractionRequestSchema.parse(ask).id), ['ask-1'])

  const submit = createInteractionAnswerSubmitter({
    url: '/api/chat/interactions',
    body: { threadId: 'deploy' },
    fetchImpl: (path, init) => api.fetch(`${path}`, init),
  })
  const answer = { id: 'ask-1', outcome: 'accepted' as const, data: { region: ['eu'] } }
  assert.deepEqual(await submit(answer), { ok: true })

  const { turnId, screen } = await turn
  const { status, executionId } = await api.receipt(turnId)
  assert.equal(screen.text, 'Deploying to eu.')
  assert.equal(status, 'complete')
  assert.partialDeepStrictEqual(await answered.promise, { type: 'answer', executionId, ...answer })
})

test('the stand-in for agent-interface takes a known ask, and no altered one', () => {
  const binding = {
    runId: 'run-1',
    provider: 'demo',
    environmentId: 'env-1',
    sessionId: 't1',
    executionId: 'demo:t1:0',
    interactionId: 'ask-1',
  }
  const requestDigest = 'sha256:414ea49525edf8fefe37c858091f657b58bd0b13df8659f71a4c1945836a8574'
  const check = (change: Json) => () => InteractionRequestSchema.parse({ ...question, binding, requestDigest, ...change })

  assert.doesNotThrow(check({}))
  assert.throws(check({ title: 'Which planet?' }), /the digest does not match/)
  assert.throws(check({ id: 'ask-2' }), /the binding names another ask/)
  assert.throws(check({ binding: { ...binding, runId: undefined } }), /runId/)
  assert.throws(check({ seq: 3 }), /unrecognized_keys/)
  assert.throws(check({ body: null }), /received null/)
  assert.throws(check({ answerSpec: { fields: [{ ...region, min: 1 }] } }), /unrecognized_keys/)
})
