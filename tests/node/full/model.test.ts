// turnd before a real model: SmolLM2-135M in llama-server.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Api, type Json } from '../support/api.ts'
import { run } from '../support/child.ts'
import { CONTEXT_TOKENS, startLlama } from '../support/llama.ts'
import { freePort } from '../support/net.ts'
import { startTurnd, TURND } from '../support/turnd.ts'

test('turnd chat holds a conversation, with no configuration file', async (t) => {
  const api = await startTurnd(t, { env: (await startLlama(t)).env })
  const chat = (threadId: string, message: string[], input?: string) =>
    run(t, TURND, ['chat', ...message, '--url', api.url, '--key', api.key, '--thread', threadId], { input })

  // The second question is the shorter one, so only the history can make its prompt the longer one.
  const questions = ['What is the name of the capital of France?', 'And of Italy?']

  async function storedAnswers(threadId: string): Promise<string[]> {
    const messages = await api.messages(threadId)
    assert.deepEqual(messages.map(({ role }) => role), ['user', 'assistant', 'user', 'assistant'])
    const [firstQuestion, first, secondQuestion, second] = messages
    assert.deepEqual([firstQuestion.content, secondQuestion.content], questions)
    assert.match(first.content, /Paris/)
    assert.match(second.content, /\w/)
    assert.ok(first.inputTokens > 0)
    assert.ok(second.inputTokens > first.inputTokens, `${first.inputTokens} input tokens, then ${second.inputTokens}`)
    return [first.content.trim(), second.content.trim()]
  }

  await t.test('one message for each command', async () => {
    const printed = []
    for (const question of questions) printed.push((await chat('commands', [question])).trim())
    assert.deepEqual(printed, await storedAnswers('commands'))
  })

  await t.test('one message for each line of input', async () => {
    const printed = await chat('lines', [], `${questions.join('\n')}\n`)
    const answers = await storedAnswers('lines')
    assert.match(printed, new RegExp(`^\\s*${answers.map(RegExp.escape).join('\\s+')}\\s*$`))
  })
})

test('a chain fails over from a refused connection to /v1/messages', async (t) => {
  const llama = await startLlama(t)
  const config = `
[producers.down]
kind = "openai"
base_url = "http://127.0.0.1:${await freePort()}/v1"

[producers.llama]
kind = "anthropic"
base_url = "${llama.url}"
api_key_env = "MODEL_KEY"

[models.default]
chain = ["down/absent", "llama/smol"]
params = { maxTokens = 24 }
`
  const api = await startTurnd(t, { config, env: { MODEL_KEY: llama.key } })

  const { log, text, receipt } = await api.turn({ threadId: 'failover', content: 'What is the capital of France?' })
  assert.match(text, /Paris/)
  assert.partialDeepStrictEqual(log, [{ type: 'notice', noticeKind: 'warning' }])
  assert.partialDeepStrictEqual(receipt, { status: 'complete', finalText: text, modelFailover: { usedFallback: true } })
  const { attempts } = receipt.modelFailover
  assert.partialDeepStrictEqual(attempts[0], { model: 'down/absent', ok: false })
  assert.partialDeepStrictEqual(attempts.at(-1), { model: 'llama/smol', ok: true })
  assert.ok(receipt.usage.inputTokens > 0 && receipt.usage.outputTokens > 0)
})

test("an imported thread of three times the model's context still gets an answer", async (t) => {
  const llama = await startLlama(t)
  const api = await startTurnd(t, { env: llama.env })

  const tokenizer = new Api(llama.url, llama.key)
  const messages: Json[] = []
  for (let tokens = 0, day = 1; tokens < 3 * CONTEXT_TOKENS; day += 1) {
    const question = `On day ${day} of the trip we walked along the river. What should we do on the next day?`
    const answer = `After day ${day}, visit the old market in the morning, and rest in the park until the evening.`
    messages.push({ role: 'user', content: question }, { role: 'assistant', content: answer })
    tokens += (await tokenizer.json('/tokenize', { content: question + answer })).tokens.length
  }
  await api.post('/api/threads', { id: 'long', messages })

  const { text, receipt } = await api.turn({ threadId: 'long', content: 'Where should we rest?' })
  assert.partialDeepStrictEqual(receipt, { status: 'complete', finalText: text })
  assert.match(text, /\w/)
  const omitted = receipt.omittedMessages
  assert.ok(omitted > 0 && omitted < messages.length, `${omitted} of ${messages.length} messages were left out`)
  assert.equal(omitted % 2, 0, 'only whole turns are left out')
})
