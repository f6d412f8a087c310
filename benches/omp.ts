// What a warm omp session adds before the first token, over a turn that calls the same model directly.
// It needs the real omp, which scripts/install-parts installs.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { events } from '../tests/node/support/api.ts'
import { REAL_OMP, startAgents } from '../tests/node/support/omp.ts'
import { machineLoad, spread } from './support/cluster.ts'

const [WARM_UP, TURNS] = [10, 100]

test(`the first token of ${TURNS} turns of one thread`, async (t) => {
  const { api, model } = await startAgents(t, REAL_OMP, { default: '' })

  async function firstToken(name: string, turn: number) {
    const read = Promise.withResolvers()
    model.script({ text: `Answer number ${turn}.`, until: read.promise })
    const began = performance.now()
    let waited: number | undefined
    const response = await api.post('/api/chat', { threadId: name, model: name, content: `Question ${turn}?` })
    for await (const { type } of events(response)) {
      if (type === 'text') read.resolve((waited ??= performance.now() - began))
    }
    assert.ok(waited, `a turn of ${name} had no text`)
    return waited
  }

  const pairs = []
  for (let turn = 0; turn < WARM_UP + TURNS; turn++) {
    pairs.push({ direct: await firstToken('plain', turn), agent: await firstToken('default', turn) })
  }
  const warm = pairs.slice(WARM_UP)
  console.table({
    'the model directly, ms': spread(warm.map(({ direct }) => direct)),
    'a warm session, ms': spread(warm.map(({ agent }) => agent)),
    'added, ms': spread(warm.map(({ direct, agent }) => agent - direct)),
  })
  console.log({ coldStartMs: Math.round(pairs[0].agent), machineLoad: machineLoad() })
})
