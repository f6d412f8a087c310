// Nodes that share a PostgreSQL, and that can be stopped and started again at the same address.
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { TestContext } from 'node:test'
import { start } from './child.ts'
import { scratchDir } from './cleanup.ts'
import { freePort } from './net.ts'
import { urlAt } from './postgres.ts'
import { ADMIN_KEY, TURND } from './turnd.ts'

export type Member = Awaited<ReturnType<typeof startMember>>

export async function startMember(t: TestContext, databasePort: number, config: string, port?: number) {
  const cwd = await scratchDir(t)
  await writeFile(join(cwd, 'turnd.toml'), config)
  const address = `127.0.0.1:${port ?? (await freePort())}`
  const env = { TURND_LISTEN: address, TURND_DATABASE_URL: urlAt(databasePort), TURND_ADMIN_KEY: ADMIN_KEY }
  // It may be frozen when the test ends.
  const launch = () => start(t, TURND, [], { cwd, env, stopSignal: 'SIGKILL' })

  const member = {
    url: `http://${address}`,
    life: launch(),
    signal: (signal: NodeJS.Signals) => member.life.child.kill(signal),
    async restart() {
      await member.life.ended
      member.life = launch()
      await member.life.listening('stderr')
    },
  }
  await member.life.listening('stderr')
  return member
}
