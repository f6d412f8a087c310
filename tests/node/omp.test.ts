// The omp producer around a stand-in for omp, and its refusals to start.
import assert from 'node:assert/strict'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type TestContext, test } from 'node:test'
import { start } from './support/child.ts'
import { scratchDir } from './support/cleanup.ts'
import { ompCases } from './support/omp-cases.ts'
import { type Agent, ompConfig, PROVIDER_KEY, SANDBOXED, standIn, startAgents } from './support/omp.ts'
import { TURND } from './support/turnd.ts'

ompCases(standIn)

test('an agent runs without a sandbox where the operator says so, and turnd warns of it', async (t) => {
  const { api, model, node } = await startAgents(t, await standIn(t), { default: 'sandbox = "none"' })
  model.script({ tool: ['bash', { command: 'pwd; env' }] }, { text: 'Here.' })
  const { log, text } = await api.turn({ threadId: 't', content: 'Where?' })
  const { result } = log.find(({ type }) => type === 'tool_result')!.outcome
  assert.equal(text, 'Here.')
  assert.match(result, /agents\/default\/\w+\/workspace/)
  assert.ok(!result.includes(PROVIDER_KEY))
  assert.match(node.output.stderr, /producers\.default\.sandbox is .*none/)
})

/** What turnd says when it refuses to start in `cwd` with this agent. */
async function refusal(t: TestContext, cwd: string, agent: Agent, more = '') {
  await writeFile(join(cwd, 'turnd.toml'), ompConfig(agent, { kind: 'openai', url: 'http://model.invalid' }, { default: more }))
  const args = ['serve', '--listen', '127.0.0.1:0', '--data-dir', join(cwd, 'data')]
  const { ended, output } = start(t, TURND, args, { cwd, env: { PROVIDER_KEY } })
  assert.equal(await ended, 1)
  return output.stderr
}

test('turnd refuses to start with a bad setting of an agent, and names it', async (t) => {
  const [agent, cwd] = [await standIn(t), await scratchDir(t)]
  assert.match(await refusal(t, cwd, { ...agent, command: ['omp'] }), /producers\.default\.command must begin with the whole path/)
  assert.match(await refusal(t, cwd, agent, 'thinking = "hard"'), /producers\.default\.thinking must be one of/)
  assert.match(await refusal(t, cwd, agent, 'max_memory = "512"'), /producers\.default\.max_memory must be at least/)
})

if (SANDBOXED) {
  test('turnd refuses to start with a sandbox that cannot, or that would show too much', async (t) => {
    const [{ command, readOnly }, cwd] = [await standIn(t), await scratchDir(t)]
    const showing = (...shown: string[]) => refusal(t, cwd, { command, readOnly: shown })
    assert.match(await showing(readOnly[1]), /sandbox of \[producers\.default\] cannot start.*omp\.mts is missing, or not within/)
    assert.match(await showing(...readOnly, join(readOnly[0], 'absent')), /cannot start.*bwrap: .*absent/)
    assert.match(await showing(...readOnly, cwd), /every agent would see .*narrow producers\.default\.read_only/)
  })
}
