// Child processes that end with their test, and whose output is shown when it fails.
import assert from 'node:assert/strict'
import { type ChildProcess, spawn } from 'node:child_process'
import { basename } from 'node:path'
import type { TestContext } from 'node:test'
import { defer } from './cleanup.ts'

type Options = {
  env?: NodeJS.ProcessEnv
  cwd?: string
  uid?: number
  gid?: number
  input?: string
  stopSignal?: NodeJS.Signals
}

const START_MS = 60_000
const STOP_MS = 40_000

// A developer's own settings must not steer a test to their database, bucket or paid model.
const FOREIGN = /^(TURND_|OPENAI_|ANTHROPIC_|AWS_|OTEL_|LLAMA_|PG|DATABASE_URL$)/
const inherited = Object.fromEntries(Object.entries(process.env).filter(([name]) => !FOREIGN.test(name)))
const baseEnv = { ...inherited, PATH: `${process.env.PATH}:/usr/sbin`, NO_PROXY: '127.0.0.1', no_proxy: '127.0.0.1' }

// A test process that is interrupted runs no test's clean-up.
const running = new Set<ChildProcess>()
process.on('exit', () => running.forEach((child) => child.kill('SIGKILL')))
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

export function start(t: TestContext, command: string, args: string[], options: Options = {}) {
  const { env, input, stopSignal = 'SIGTERM', ...rest } = options
  const name = basename(command)
  const child = spawn(command, args, { ...rest, env: { ...baseEnv, ...env } })
  running.add(child)

  const output = { stdout: '', stderr: '' }
  child.stdout.setEncoding('utf8').on('data', (text) => (output.stdout += text))
  child.stderr.setEncoding('utf8').on('data', (text) => (output.stderr += text))
  child.on('error', (error) => (output.stderr += `${error.message}; scripts/test builds or installs it\n`))
  child.stdin.on('error', (error) => (output.stderr += `its input was not read: ${error.message}\n`)).end(input)

  const ended = new Promise<number | string | null>((resolve) => {
    child.on('close', (code, signal) => {
      running.delete(child)
      resolve(code ?? signal)
    })
  })

  defer(t, async () => {
    if (!t.passed) t.diagnostic(`${name} wrote:\n${output.stdout.slice(-2000)}${output.stderr.slice(-4000)}`)
    let stuck = false
    const deadline = setTimeout(() => (stuck = child.kill('SIGKILL')), STOP_MS)
    child.kill(stopSignal)
    await ended
    clearTimeout(deadline)
    assert.ok(!stuck, `${name} did not stop on ${stopSignal}`)
  })

  /** Polls until `probe` stops throwing, and gives up at once if the child ends first. */
  async function ready<T>(probe: () => T | Promise<T>) {
    const found = await t.waitFor(async () => (running.has(child) ? probe() : undefined), { timeout: START_MS })
    assert.ok(running.has(child), `${name} ended before it was ready:\n${output.stderr}`)
    return found as T
  }

  /** The address in the child's `listening on` line. */
  const listening = (stream: keyof typeof output) =>
    ready(() => {
      const url = /listening on (http:\/\/127\.0\.0\.1:\d+)\D/.exec(output[stream])?.[1]
      assert.ok(url, `${name} has not said where it listens`)
      return url
    })

  return { child, output, ended, ready, listening }
}

/** Runs a command that must succeed, and returns its standard output. */
export async function run(t: TestContext, command: string, args: string[], options?: Options) {
  const { output, ended } = start(t, command, args, options)
  assert.equal(await ended, 0, `${command} failed:\n${output.stderr}`)
  return output.stdout
}
