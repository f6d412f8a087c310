// The published Standard Webhooks library verifies what turnd sends to a product.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { test, type TestContext } from 'node:test'
import { Webhook, WebhookVerificationError } from 'standardwebhooks'
import { DONE, startProduct, text } from './support/product.ts'
import { configFor, startTurnd, TENANT } from './support/turnd.ts'

const HOOKS = ['authorize', 'context_gate', 'before_turn', 'transform_final_text', 'turn_complete']

const newSecret = () => `whsec_${randomBytes(32).toBase64()}`

/** Runs a turn through the producer and every hook, and returns the calls that they got. */
async function signedCalls(t: TestContext, secrets: string[]) {
  const settled = Promise.withResolvers()
  const product = await startProduct(t, {
    '/authorize': () => ({ ok: true, tenantId: TENANT, userId: 'ada' }),
    '/context_gate': () => ({ proceed: true }),
    '/before_turn': ({ data }) => ({ prompt: `${data.prompt}, please` }),
    '/turn': ({ prompt }) => [text(prompt), DONE],
    '/transform_final_text': ({ data }) => ({ text: data.text.toUpperCase() }),
    '/turn_complete'({ data }) {
      settled.resolve(data)
      return {}
    },
  })
  const hooks = ['[hooks]', 'secret_env = "HOOK_SECRET"', ...HOOKS.map((hook) => `${hook} = "${product.url}/${hook}"`)]
  const config = configFor(product.url) + hooks.join('\n')
  const api = await startTurnd(t, { config, env: { HOOK_SECRET: secrets.join(' ') } })

  const { receipt } = await api.turn({ threadId: 'signed', content: 'Café 🙂' })
  assert.equal(receipt.status, 'complete')
  assert.partialDeepStrictEqual(await settled.promise, { turnId: receipt.turnId, failed: false, finalText: 'CAFÉ 🙂, PLEASE' })
  assert.deepEqual(new Set(product.calls.map(({ path }) => path.slice(1))), new Set(['turn', ...HOOKS]))
  return product.calls
}

const cases = { 'the secret': [newSecret()], 'either secret of a rotation': [newSecret(), newSecret()] }

for (const [name, secrets] of Object.entries(cases)) {
  test(`every hook and the producer's POST verify with ${name}, and with no other`, async (t) => {
    for (const { path, raw, headers, body } of await signedCalls(t, secrets)) {
      await t.test(path, () => {
        for (const secret of secrets) assert.deepEqual(new Webhook(secret).verify(raw, headers), body)
        assert.throws(() => new Webhook(newSecret()).verify(raw, headers), WebhookVerificationError)
      })
    }
  })
}
