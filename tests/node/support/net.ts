// Loopback ports and servers.
import assert from 'node:assert/strict'
import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net'
import type { TestContext } from 'node:test'
import { defer } from './cleanup.ts'

const handedOut = new Set<number>()

/** A port for a program that cannot take port 0. It lies below the range that client sockets are given. */
export async function freePort(): Promise<number> {
  const port = randomInt(12_000, 32_768)
  if (handedOut.has(port)) return freePort()
  handedOut.add(port)
  try {
    await using probe = createServer().listen(port, '127.0.0.1')
    await once(probe, 'listening')
    return port
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error
    return freePort()
  }
}

/** Serves until the test ends, and returns the base URL. */
export async function listen(t: TestContext, server: Server) {
  const sockets = new Set<Socket>()
  server.on('connection', (socket) => sockets.add(socket))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  defer(t, () => {
    server.close()
    for (const socket of sockets) socket.destroy()
  })
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`
}

/** Fetches, and fails with the answer's body unless its status is 2xx. */
export async function fetchOk(url: string, init?: RequestInit) {
  const response = await fetch(url, init)
  if (!response.ok) assert.fail(`${url} answered ${response.status}: ${await response.text()}`)
  return response
}
