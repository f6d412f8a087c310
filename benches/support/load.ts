// Puts a load on a server, with `turnload` as both its clients and its producer. Linux only.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import type { TestContext } from 'node:test'
import { run } from '../../tests/node/support/child.ts'
import { PARTS } from '../../tests/node/support/paths.ts'

/** Each is the number of clients, the tokens of a turn, and the milliseconds between two tokens. */
export const SHAPES: Record<string, string> = {
  quiet: '1:100:5',
  steady: '250:200:25',
  crowd: '1000:200:25',
  short: '64:20:0',
  firehose: '8:10000:0',
  open: '4000:30:2000',
}

export const RUNS = Number(process.env.RUNS ?? 3)

/** A server that is ready for a load. The first of its `pids` takes the requests, and the others are its databases. */
export type Target = { port: number; key: string; pids: number[] }

export type Figures = Record<
  'events_s' | 'turns_s' | 'bad_turns' | 'cpu_us_event' | 'cpu_us_turn' | 'p50_ms' | 'p99_ms' | 'first_token_p50_ms' | 'server_rss_mb',
  number
>

/** `shape` is a name, or three numbers of its own. */
export async function applyLoad(t: TestContext, { port, key, pids }: Target, producerPort: number, shape: string) {
  const [conns, tokens, gap] = (SHAPES[shape] ?? shape).split(':')
  const { WARM: warm = 5, SECS: secs = 10 } = process.env
  const server = { target: `127.0.0.1:${port}`, path: '/api/chat', key, pids }
  const options = { ...server, 'producer-port': producerPort, conns, tokens, 'gap-ms': gap, warm, secs }
  const words = Object.entries(options).flatMap(([name, value]) => [`--${name}`, `${value}`])
  const { cores: _, ...figures } = JSON.parse(await run(t, join(PARTS, 'turnload/release/examples/turnload'), words))
  assert.equal(figures.bad_turns, 0, 'a turn was refused or lost tokens')
  return figures as Figures
}

export const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1]

/** The median of each figure. */
export function medians(runs: Figures[]) {
  const names = Object.keys(runs[0]) as (keyof Figures)[]
  return Object.fromEntries(names.map((name) => [name, median(runs.map((figures) => figures[name]))])) as Figures
}
