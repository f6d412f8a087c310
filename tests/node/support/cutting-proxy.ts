// A TCP proxy that breaks HTTP responses off in mid-body.
import { connect, createServer } from 'node:net'
import type { TestContext } from 'node:test'
import { listen } from './net.ts'

const END_OF_HEAD = '\r\n\r\n'

/** `allowance` is asked, for each response, how many bytes may follow its head. Returns the proxy's URL. */
export function startCuttingProxy(t: TestContext, target: string, allowance: () => number, onCut: () => void) {
  const proxy = createServer((client) => {
    const upstream = connect(Number(new URL(target).port), '127.0.0.1')
    let received = ''
    let limit: number | undefined

    client.on('data', (request) => {
      // Requests are not pipelined, so the last response on this connection is over.
      received = ''
      limit = undefined
      upstream.write(request)
    })
    upstream.on('data', (chunk: Buffer) => {
      const sent = received.length
      received += chunk.toString('latin1')
      const head = received.indexOf(END_OF_HEAD)
      if (head >= 0) limit ??= head + END_OF_HEAD.length + allowance()
      client.write(chunk.subarray(0, (limit ?? Infinity) - sent))
      if (limit !== undefined && received.length > limit) {
        upstream.destroy()
        onCut()
      }
    })
    client.on('error', () => client.destroy()).on('close', () => upstream.destroy())
    upstream.on('error', () => client.destroy()).on('close', () => client.end())
  })
  return listen(t, proxy)
}
