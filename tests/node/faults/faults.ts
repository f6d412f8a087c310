// What goes wrong. Each fault is over when its function returns.
import { setTimeout as sleep } from 'node:timers/promises'
import type { Member } from '../support/fleet.ts'
import type { Link } from '../support/link.ts'
import type { Postgres } from '../support/postgres.ts'

export const LEASE_MS = 2000

/** A node, its way to the database, and the other nodes' way to it. */
export type Site = { member: Member; toDatabase: Link; fromPeers: Link }

type Scene = Site & { postgres: Postgres; ms: number; whileDatabaseIsUp: (work: () => Promise<void>) => Promise<void> }

async function during(ms: number, link: Link, harm: (link: Link) => void) {
  harm(link)
  await sleep(ms)
  link.mend()
}

async function restartNode({ member, ms, whileDatabaseIsUp }: Scene, signal: NodeJS.Signals) {
  member.signal(signal)
  await Promise.all([member.life.ended, sleep(ms / 2)])
  // A node does not start without its database.
  await whileDatabaseIsUp(member.restart)
}

const restartDatabase = ({ postgres, ms, whileDatabaseIsUp }: Scene, signal: 'SIGINT' | 'SIGQUIT') =>
  whileDatabaseIsUp(async () => {
    await postgres.stop(signal)
    await sleep(ms / 2)
    await postgres.resume()
  })

/** `ms` ranges from well under a lease to well over one. */
export const FAULTS: Record<string, (scene: Scene) => Promise<void>> = {
  kill: (scene) => restartNode(scene, 'SIGKILL'),
  drain: (scene) => restartNode(scene, 'SIGTERM'),
  async 'kill with commits in flight'(scene) {
    scene.toDatabase.delay(100)
    await sleep(400)
    scene.member.signal('SIGKILL')
    await scene.member.life.ended
    scene.toDatabase.mend()
    await restartNode(scene, 'SIGKILL')
  },
  async freeze({ member, ms }) {
    member.signal('SIGSTOP')
    await sleep(ms)
    member.signal('SIGCONT')
  },
  'cut database link': ({ toDatabase, ms }) => during(ms, toDatabase, (link) => link.cut()),
  'silent database link': ({ toDatabase, ms }) => during(ms, toDatabase, (link) => link.silence()),
  'slow database link': ({ toDatabase, ms }) => during(ms, toDatabase, (link) => link.delay(ms / 10)),
  'cut peer link': ({ fromPeers, ms }) => during(ms, fromPeers, (link) => link.cut()),
  'silent peer link': ({ fromPeers, ms }) => during(ms, fromPeers, (link) => link.silence()),
  'slow peer link': ({ fromPeers, ms }) => during(ms, fromPeers, (link) => link.delay(ms / 10)),
  'database restart': (scene) => restartDatabase(scene, 'SIGINT'),
  'database crash': (scene) => restartDatabase(scene, 'SIGQUIT'),
}
