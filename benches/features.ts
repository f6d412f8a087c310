// What each feature adds to the cost of a token and of a turn. Arguments name the variants.
import { createServer } from 'node:http'
import { test } from 'node:test'
import { freePort, listen } from '../tests/node/support/net.ts'
import { configFor } from '../tests/node/support/turnd.ts'
import { applyLoad, type Figures, medians, RUNS } from './support/load.ts'
import { turnd, type Variant } from './support/systems.ts'

const provider = (kind: string, path: string) => (producer: string) =>
  `models.default.chain = ["p/m"]\nproducers.p = { kind = "${kind}", base_url = "${producer}${path}" }`

const LIMITS = { concurrentTurns: 1e5, turnsPerMinute: 1e7, tokensPerDay: 1e12, costUsdPerMonth: '1000000' }

const variants = (collector: string): Record<string, Variant> => ({
  default: {},
  openai: { config: provider('openai', '/v1') },
  anthropic: { config: provider('anthropic', '') },
  token: { userToken: true },
  limits: { tenant: { limits: LIMITS } },
  redaction: { config: (producer) => `${configFor(producer)}\n[redaction]` },
  hooks: {
    config: (producer) => `${configFor(producer)}\n[hooks]\ncontext_gate = "${producer}/hook"\nturn_complete = "${producer}/hook"`,
  },
  tracing: { env: { OTEL_EXPORTER_OTLP_ENDPOINT: collector } },
  '2ms': { distanceMs: 2 },
  '20ms': { distanceMs: 20 },
})

await test('features', async (outer) => {
  const collector = await listen(outer, createServer((request, response) => request.resume().on('end', () => response.end())))
  const named = process.argv.slice(2)
  const chosen = Object.entries(variants(collector)).filter(([name]) => !named.length || named.includes(name))
  for (const shape of (process.env.SHAPES ?? 'steady,short').split(',')) {
    const runs = new Map<string, Figures[]>()
    for (let round = 1; round <= RUNS; round += 1) {
      for (const [name, variant] of chosen) {
        await outer.test(`${shape} with ${name}, run ${round}`, async (t) => {
          const producer = await freePort()
          const target = await turnd(t, `http://127.0.0.1:${producer}`, variant)
          runs.getOrInsert(name, []).push(await applyLoad(t, target, producer, shape))
        })
      }
    }
    console.table(Object.fromEntries(runs.entries().map(([name, figures]) => [`${shape} ${name}`, medians(figures)])))
  }
})
