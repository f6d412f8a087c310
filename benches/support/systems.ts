// The systems that are compared, each in front of the same producer and with databases of its own.
import { once } from 'node:events'
import { writeFile } from 'node:fs/promises'
import { connect } from 'node:net'
import { join } from 'node:path'
import type { TestContext } from 'node:test'
import { Api, type Json } from '../../tests/node/support/api.ts'
import { start } from '../../tests/node/support/child.ts'
import { scratchDir } from '../../tests/node/support/cleanup.ts'
import { startLink } from '../../tests/node/support/link.ts'
import { freePort } from '../../tests/node/support/net.ts'
import { startPostgres, urlAt } from '../../tests/node/support/postgres.ts'
import { ADMIN_KEY, configFor, TURND } from '../../tests/node/support/turnd.ts'
import type { Target } from './load.ts'

/** Starts a program, waits until it takes connections, and returns its process id. */
async function serve(t: TestContext, port: number, ...command: Parameters<typeof start> extends [unknown, ...infer Rest] ? Rest : never) {
  const { child, ready } = start(t, ...command)
  await ready(async () => {
    const socket = connect(port, '127.0.0.1')
    await once(socket, 'connect')
    socket.destroy()
  })
  return child.pid!
}

/** nginx, which stores nothing. */
export async function floor(t: TestContext, producer: string): Promise<Target> {
  const [dir, port] = [await scratchDir(t), await freePort()]
  await writeFile(
    join(dir, 'nginx.conf'),
    `daemon off; pid nginx.pid; worker_processes 2; worker_rlimit_nofile 19000;
events { worker_connections 18000; }
http {
  access_log off; keepalive_requests 10000000;
  upstream producer { server ${new URL(producer).host}; keepalive 1024; keepalive_requests 10000000; }
  server {
    listen 127.0.0.1:${port} backlog=8192 reuseport;
    location / { proxy_pass http://producer; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }
  }
}`,
  )
  return { port, key: 'none', pids: [await serve(t, port, 'nginx', ['-e', 'stderr', '-p', dir, '-c', 'nginx.conf'])] }
}

/** resumable-stream on Redis, whose events are not durable. */
export async function peer(t: TestContext, producer: string): Promise<Target> {
  const [postgres, port, redisPort] = [await startPostgres(t, { fsync: true }), await freePort(), await freePort()]
  const redis = await serve(t, redisPort, 'redis-server', ['--port', `${redisPort}`, '--bind', '127.0.0.1', '--save', ''])
  const args = [join(import.meta.dirname, 'peer.ts'), `${port}`, `${producer}/turn`, urlAt(postgres.port), `redis://127.0.0.1:${redisPort}`]
  return { port, key: 'none', pids: [await serve(t, port, process.execPath, args), postgres.pid(), redis] }
}

/** How a turnd differs from one with the default settings. */
export type Variant = {
  config?: (producer: string) => string
  env?: NodeJS.ProcessEnv
  tenant?: Json
  userToken?: boolean
  /** The round trip to the database. */
  distanceMs?: number
}

export async function turnd(t: TestContext, producer: string, variant: Variant = {}): Promise<Target> {
  const [postgres, cwd, port] = [await startPostgres(t, { fsync: true }), await scratchDir(t), await freePort()]
  const link = variant.distanceMs ? await startLink(t, postgres.port) : undefined
  await writeFile(join(cwd, 'turnd.toml'), (variant.config ?? configFor)(producer))
  const database = urlAt((link ?? postgres).port)
  const env = { TURND_LISTEN: `${port}`, TURND_DATABASE_URL: database, TURND_ADMIN_KEY: ADMIN_KEY, ...variant.env }
  const pid = await serve(t, port, TURND, [], { cwd, env, stopSignal: 'SIGKILL' })
  link?.delay(variant.distanceMs! / 2)

  const url = `http://127.0.0.1:${port}`
  const { apiKey } = await new Api(url, ADMIN_KEY).json('/admin/tenants', { id: 'bench', ...variant.tenant })
  const key = variant.userToken ? (await new Api(url, apiKey).json('/api/tokens', { userId: 'u' })).token : apiKey
  return { port, key, pids: [pid, postgres.pid()] }
}
