// Starts turnd with omp producers, around the real omp or its stand-in.
import { copyFile, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import type { TestContext } from 'node:test'
import { start } from './child.ts'
import { scratchDir } from './cleanup.ts'
import { CHECKOUT, PARTS } from './paths.ts'
import { startPooledPostgres } from './postgres.ts'
import { startModel } from './scripted-model.ts'
import { ADMIN_KEY, createTenant, TURND } from './turnd.ts'

export type Agent = { command: string[]; readOnly: string[] }
type Upstream = { kind: 'openai' | 'anthropic'; url: string }

export const PROVIDER_KEY = 'a-provider-key-of-the-omp-suites'
/** bubblewrap exists only for Linux. */
export const SANDBOXED = process.platform === 'linux'

const bin = join(PARTS, 'omp/node_modules/.bin')
export const REAL_OMP: Agent = { command: [join(bin, 'bun'), join(bin, 'omp')], readOnly: [join(PARTS, 'omp')] }

/** A copy, since the sandbox's user may not reach the checkout. */
export async function standIn(t: TestContext): Promise<Agent> {
  const dir = await scratchDir(t)
  await copyFile(join(CHECKOUT, 'tests/node/stand-ins/omp/omp.mts'), join(dir, 'omp.mts'))
  return { command: [process.execPath, join(dir, 'omp.mts')], readOnly: [dir, dirname(process.execPath)] }
}

/** A producer for each entry of `tables`, with that text in its table, and a model of the same name. */
export function ompConfig({ command, readOnly }: Agent, upstream: Upstream, tables: Record<string, string>) {
  const producers = Object.entries(tables).map(
    ([name, more]) => `
[models.${name}]
chain = ["${name}/main"]
system = "Be brief."

[producers.${name}]
kind = "omp"
command = ${JSON.stringify(command)}
read_only = ${JSON.stringify(readOnly)}
upstream = "provider"
${SANDBOXED || more.includes('sandbox') ? '' : 'sandbox = "none"'}
${more}`,
  )
  return `
[node]
lease = "3s"

[prices]
"provider/main" = { input = 1, output = 2 }
"provider/spare" = { input = 10, output = 20 }

[models.plain]
chain = ["provider/main"]

[producers.provider]
kind = "${upstream.kind}"
base_url = "${upstream.url}/v1"
api_key_env = "PROVIDER_KEY"
${producers.join('\n')}`
}

/** Starts a node whose agents call a scripted model, or else `upstream`. */
export async function startAgents(t: TestContext, agent: Agent, tables: Record<string, string>, upstream?: Upstream) {
  const [model, database, cwd] = [await startModel(t), await startPooledPostgres(t), await scratchDir(t)]
  await writeFile(join(cwd, 'turnd.toml'), ompConfig(agent, upstream ?? { kind: 'openai', url: model.url }, tables))
  const env = { TURND_ADMIN_KEY: ADMIN_KEY, TURND_DATABASE_URL: database, PROVIDER_KEY }

  /** Starts a node on the data directory of this name. */
  async function startNode(name: string) {
    const dataDir = join(cwd, name)
    const child = start(t, TURND, ['serve', '--listen', '127.0.0.1:0', '--data-dir', dataDir], { cwd, env })
    return { ...child, dataDir, url: await child.listening('stderr') }
  }
  const node = await startNode('first')
  return { model, database, node, startNode, api: await createTenant(node.url) }
}
