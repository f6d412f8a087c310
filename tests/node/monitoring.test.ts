// The metrics, the alert rules and the dashboard, as Prometheus's own tool judges them.
import assert from 'node:assert/strict'
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { test } from 'node:test'
import type { Json } from './support/api.ts'
import { run } from './support/child.ts'
import { scratchDir } from './support/cleanup.ts'
import { CHECKOUT } from './support/paths.ts'
import { DONE, startProduct, text } from './support/product.ts'
import { startTurnd } from './support/turnd.ts'

const MONITORING = join(CHECKOUT, 'deploy/helm/turnd/monitoring')
const ALERTS = join(MONITORING, 'alerts.yaml')
const dashboard = JSON.parse(await readFile(join(MONITORING, 'dashboard.json'), 'utf8'))
const queries: string[] = dashboard.panels.flatMap(({ targets }: Json) => targets.map(({ expr }: Json) => expr))

test('promtool accepts the metrics, and they have every name that the rules and the dashboard use', async (t) => {
  const busy = { type: 'error', data: { message: 'Busy.', retryable: true } }
  const product = await startProduct(t, {
    '/turn': ({ model }) => (model === 'first' ? [busy] : [text('Hello'), DONE]),
    '/complete': () => ({}),
  })
  const config = `
    producers.app = { kind = "http", url = "${product.url}/turn" }
    models.default.chain = ["app/first", "app/second"]
    hooks.turn_complete = "${product.url}/complete"`
  const api = await startTurnd(t, { config })
  await api.turn({ threadId: 't', content: 'Hi' })
  await assert.rejects(api.receipt('unknown'))

  const used = `${await readFile(ALERTS, 'utf8')} ${queries}`.matchAll(/\b(?:turnd|gen_ai|http|error)_\w+/g)
  // Those of a takeover need a second node, and the Rust suite looks for them.
  const names = new Set(used.map(([name]) => name).filter((name) => !name.startsWith('turnd_takeover')))
  const metrics = await t.waitFor(
    async () => {
      const scraped = await (await api.fetch('/metrics')).text()
      assert.deepEqual([...names.difference(new Set(scraped.match(/\w+/g)))], [])
      return scraped
    },
    { timeout: 30_000 },
  )
  await run(t, 'promtool', ['check', 'metrics'], { input: metrics })
})

test('the alerts fire when they should, and only then', async (t) => {
  await run(t, 'promtool', ['check', 'rules', '--lint-fatal', ALERTS])
  await run(t, 'promtool', ['test', 'rules', join(CHECKOUT, 'tests/cases/alerts.yaml')])
})

test("the dashboard's queries parse", async (t) => {
  const rules = queries.map((query, at) => ({ record: `panel:${at}`, expr: query.replaceAll('$__rate_interval', '5m') }))
  const file = join(await scratchDir(t), 'queries.json')
  await writeFile(file, JSON.stringify({ groups: [{ name: 'dashboard', rules }] }))
  assert.match(await run(t, 'promtool', ['check', 'rules', file]), new RegExp(`${queries.length} rules found`))
})
