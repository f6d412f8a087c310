// A TCP link that can be slowed, cut or silenced.
import { connect, createServer, type Socket } from 'node:net'
import type { TestContext } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { listen } from './net.ts'

export type Link = Awaited<ReturnType<typeof startLink>>

export async function startLink(t: TestContext, targetPort: number) {
  const sockets = new Set<Socket>()
  const silenced = new WeakSet<Socket>()
  const state = { delayMs: 0, down: false }

  function carry(from: Socket, to: Socket) {
    // Steps wait for each other, so that a shorter delay overtakes nothing.
    let queue = Promise.resolve()
    function pass(step: () => void) {
      const delay = state.delayMs ? sleep(state.delayMs) : undefined
      if (!silenced.has(from)) queue = queue.then(() => delay).then(step)
    }
    sockets.add(from)
    from.on('data', (bytes) => pass(() => to.write(bytes)))
    from.on('error', () => {})
    from.on('close', () => {
      sockets.delete(from)
      pass(() => to.end())
    })
  }

  const server = createServer({ noDelay: true }, (client) => {
    if (state.down) return void client.destroy()
    const upstream = connect({ port: targetPort, host: '127.0.0.1', noDelay: true })
    carry(client, upstream)
    carry(upstream, client)
  })
  return {
    port: Number(new URL(await listen(t, server)).port),
    /** Holds bytes back, in each direction. */
    delay: (ms: number) => void (state.delayMs = ms),
    /** Closes all connections, and each new one. */
    cut() {
      state.down = true
      for (const socket of sockets) socket.destroy()
    },
    /** The present connections stay open and carry nothing more. */
    silence: () => sockets.forEach((socket) => silenced.add(socket)),
    mend() {
      Object.assign(state, { delayMs: 0, down: false })
      for (const socket of sockets) if (silenced.has(socket)) socket.destroy()
    },
  }
}
