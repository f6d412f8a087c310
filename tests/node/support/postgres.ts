// A throwaway PostgreSQL, alone or with PgBouncer before it.
import { execFile, execFileSync } from 'node:child_process'
import { globSync } from 'node:fs'
import { chown, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { TestContext } from 'node:test'
import { promisify } from 'node:util'
import { run, start } from './child.ts'
import { scratchDir } from './cleanup.ts'
import { freePort } from './net.ts'

// Debian and Homebrew keep the server's programs off PATH.
const folders = globSync(['/usr/lib/postgresql/*/bin/initdb', '/{opt/homebrew,usr/local}/opt/postgresql@*/bin/initdb'])
export const program = (name: string) => (folders[0] ? join(folders[0], '..', name) : name)

/** Both servers refuse to run as root. */
function serverUser() {
  if (process.getuid?.() !== 0) return undefined
  const [uid, gid] = ['-u', '-g'].map((flag) => Number(execFileSync('id', [flag, 'nobody'])))
  return { uid, gid }
}

export const urlAt = (port: number) => `postgres://turnd@127.0.0.1:${port}/postgres`

/** Runs one statement, and returns a line for each row. */
async function query(port: number, sql: string) {
  const args = ['-XAtc', sql, urlAt(port)]
  const { stdout } = await promisify(execFile)(program('psql'), args, { maxBuffer: 1 << 28 })
  return stdout.split('\n').slice(0, -1)
}

const answers = (port: number) => () => query(port, 'SELECT 1')

/** Without `fsync`, it survives a crash of its own but not one of the machine. */
export async function startPostgres(t: TestContext, { fsync = false } = {}) {
  const cwd = await scratchDir(t)
  const user = serverUser()
  if (user) await chown(cwd, user.uid, user.gid)
  const options = { cwd, ...user, stopSignal: 'SIGQUIT' } as const
  const port = await freePort()

  await run(t, program('initdb'), ['-D', 'data', '-U', 'turnd', '-A', 'trust', '-E', 'UTF8', '--no-locale', '--no-sync'], options)
  const args = ['-D', 'data', '-h', '127.0.0.1', '-p', `${port}`, '-k', '', '-N', '300', '-c', `fsync=${fsync}`]
  let server = start(t, program('postgres'), args, options)
  await server.ready(answers(port))
  return {
    port,
    options,
    pid: () => server.child.pid!,
    query: (sql: string) => query(port, sql),
    /** SIGINT shuts it down, and SIGQUIT crashes it. */
    async stop(signal: 'SIGINT' | 'SIGQUIT') {
      server.child.kill(signal)
      await server.ended
    },
    async resume() {
      server = start(t, program('postgres'), args, options)
      await server.ready(answers(port))
    },
  }
}

export type Postgres = Awaited<ReturnType<typeof startPostgres>>

/** Returns the URL of an empty database, pooled by transaction and without prepared statements. */
export async function startPooledPostgres(t: TestContext) {
  const { port: serverPort, options } = await startPostgres(t)
  const { cwd } = options
  const poolPort = await freePort()

  // Versions before 1.21 track no prepared statements, and refuse the setting that turns that off.
  const [major, minor] = /(\d+)\.(\d+)/.exec(await run(t, 'pgbouncer', ['--version']))!.slice(1).map(Number)
  await writeFile(join(cwd, 'users.txt'), '"turnd" ""\n')
  await writeFile(
    join(cwd, 'pgbouncer.ini'),
    `[databases]
postgres = host=127.0.0.1 port=${serverPort}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${poolPort}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
log_connections = 0
log_disconnections = 0
max_client_conn = 200
pool_mode = transaction
; Few server connections, taken in turn, so that state left in a session is soon missed.
default_pool_size = 5
server_round_robin = 1
${major > 1 || minor >= 21 ? 'max_prepared_statements = 0' : ''}
`,
  )
  await start(t, 'pgbouncer', ['pgbouncer.ini'], options).ready(answers(poolPort))
  return urlAt(poolPort)
}
