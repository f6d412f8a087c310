// schemathesis against a node of the test's own: no 500, and every answer is as /openapi.json says.
import assert from 'node:assert/strict'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type TestContext, test } from 'node:test'
import { start } from '../support/child.ts'
import { scratchDir } from '../support/cleanup.ts'
import { PARTS } from '../support/paths.ts'
import { DONE, startProduct, text } from '../support/product.ts'
import { ADMIN_KEY, configFor, startTurnd, TENANT } from '../support/turnd.ts'

const CHECKS = 'not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance'

async function startWithATurn(t: TestContext) {
  const product = await startProduct(t, { '/turn': () => [text('Hello'), DONE] })
  const api = await startTurnd(t, { config: configFor(product.url) })
  const { receipt } = await api.turn({ threadId: 'known', content: 'Hi' })
  return { api, turn: receipt.turnId }
}

/** `known` gives path parameters a value that exists, as random ones get no further than a 404. */
async function fuzz(t: TestContext, url: string, key: string, filters: string[], known: Record<string, string> = {}) {
  const cwd = await scratchDir(t)
  const settings = [
    // A 501 says that the producer lacks a feature.
    'checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "501"]',
    ...Object.entries(known).map(([name, value]) => `parameters."path.${name}" = "${value}"`),
  ]
  await writeFile(join(cwd, 'schemathesis.toml'), settings.join('\n'))
  const args = [
    'run',
    `${url}/openapi.json`,
    `--header=Authorization: Bearer ${key}`,
    `--checks=${CHECKS}`,
    '--phases=coverage,fuzzing',
    '--max-examples=20',
    '--seed=1',
    '--max-redirects=0',
    '--suppress-health-check=all',
    // It never ends.
    '--exclude-operation-id=queue_stream',
    ...filters,
  ]
  const { output, ended } = start(t, join(PARTS, 'schemathesis/bin/schemathesis'), args, { cwd })
  assert.equal(await ended, 0, output.stdout)
  t.diagnostic(/\d+ generated.*/.exec(output.stdout)![0])
}

test("the tenants' routes hold up, with unknown ids", async (t) => {
  const { api } = await startWithATurn(t)
  await fuzz(t, api.url, api.key, ['--exclude-path-regex=^/admin'])
})

test("the tenants' routes hold up, on a thread and a turn that exist", async (t) => {
  const { api, turn } = await startWithATurn(t)
  const filters = [String.raw`--include-path-regex=^/(?!admin).*\{(thread|turn)\}`, '--exclude-operation-id=threads_remove']
  await fuzz(t, api.url, api.key, filters, { thread: 'known', turn })
})

test("the operator's routes hold up", async (t) => {
  const { api } = await startWithATurn(t)
  await fuzz(t, api.url, ADMIN_KEY, ['--include-path-regex=^/admin', '--exclude-method=DELETE'], { tenant: TENANT })
  await fuzz(t, api.url, ADMIN_KEY, [String.raw`--include-path-regex=^/admin.*\{`])
})
