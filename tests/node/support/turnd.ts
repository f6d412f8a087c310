// Starts the turnd binary.
import { writeFile } from 'node:fs/promises'
import { join, resolve } from 'node:path'
import type { TestContext } from 'node:test'
import { Api } from './api.ts'
import { start } from './child.ts'
import { scratchDir } from './cleanup.ts'
import { CHECKOUT } from './paths.ts'

export const TURND = resolve(process.env.TURND_BIN ?? join(CHECKOUT, 'target/debug/turnd'))
export const TENANT = 'acme'
export const ADMIN_KEY = 'an-admin-key-for-the-node-suites-only'

type Options = { config?: string; env?: NodeJS.ProcessEnv; binary?: string }

/** Starts a node in an empty folder. It has its own PostgreSQL unless `env` names one. */
export async function launchNode(t: TestContext, { config, env, binary = TURND }: Options) {
  const cwd = await scratchDir(t)
  const args = ['serve', '--listen', '127.0.0.1:0', '--data-dir', join(cwd, 'data')]
  if (config) {
    await writeFile(join(cwd, 'test.toml'), config)
    args.push('--config', join(cwd, 'test.toml'))
  }
  return start(t, binary, args, { cwd, env: { TURND_ADMIN_KEY: ADMIN_KEY, ...env } })
}

/** Starts a node, and returns its URL. */
export async function startNode(t: TestContext, options: Options) {
  return (await launchNode(t, options)).listening('stderr')
}

export async function createTenant(url: string, id = TENANT) {
  const { apiKey } = await new Api(url, ADMIN_KEY).json('/admin/tenants', { id })
  return new Api(url, apiKey)
}

/** Starts a node, and returns the client of a new tenant. */
export async function startTurnd(t: TestContext, options: Options) {
  return createTenant(await startNode(t, options))
}

/** The configuration that sends every turn to one HTTP producer. `more` goes on in that producer's table. */
export const configFor = (producerUrl: string, more = '') => `
[models.default]
chain = ["app"]

[producers.app]
kind = "http"
url = "${producerUrl}/turn"
${more}
`
