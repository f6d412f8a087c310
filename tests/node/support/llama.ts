// llama-server with SmolLM2-135M.
import { join } from 'node:path'
import type { TestContext } from 'node:test'
import { start } from './child.ts'
import { fetchOk, freePort } from './net.ts'
import { PARTS } from './paths.ts'

export const CONTEXT_TOKENS = 1024
const KEY = 'a-key-for-the-test-model'

export async function startLlama(t: TestContext) {
  const port = await freePort()
  const url = `http://127.0.0.1:${port}`
  const settings = {
    model: join(PARTS, 'smol.gguf'),
    alias: 'smol',
    host: '127.0.0.1',
    port,
    'api-key': KEY,
    'ctx-size': CONTEXT_TOKENS,
    parallel: 1,
    threads: 1,
    // Short answers, and the same ones on every run.
    predict: 32,
    temp: 0,
  }
  const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, `${value}`])
  await start(t, join(PARTS, 'llama/bin/llama-server'), args).ready(() => fetchOk(`${url}/health`))

  /** All that turnd needs to use this server without a configuration file. */
  const env = { OPENAI_BASE_URL: `${url}/v1`, OPENAI_API_KEY: KEY, OPENAI_MODEL: 'smol' }
  return { url, key: KEY, env }
}
