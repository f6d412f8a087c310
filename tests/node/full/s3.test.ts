// Uploads kept in a real S3 server.
import assert from 'node:assert/strict'
import { hash, randomBytes } from 'node:crypto'
import { test } from 'node:test'
import { setTimeout } from 'node:timers/promises'
import type { Json } from '../support/api.ts'
import { DONE, startProduct, text } from '../support/product.ts'
import { startSeaweedfs } from '../support/seaweedfs.ts'
import { configFor, startTurnd } from '../support/turnd.ts'

/** Bodies are compared by digest, since a failure would otherwise print megabytes. */
const digestOf = async (response: Response) => hash('sha256', await response.bytes())

test('an upload of 8 MiB goes to S3, comes back to its owner and the producer, and goes with its thread', async (t) => {
  const s3 = await startSeaweedfs(t, 'chat')
  const product = await startProduct(t, { '/turn': () => [text('Got it.'), DONE] })
  const config = `${configFor(product.url)}[files]\ns3_url = "s3://chat/kept"`
  const api = await startTurnd(t, { config, env: s3.env })

  const bytes = randomBytes(8 * 2 ** 20)
  const form = new FormData()
  form.set('file', new File([bytes], 'noise.bin', { type: 'application/octet-stream' }))
  const uploaded = await api.fetch('/api/chat/upload', { method: 'POST', body: form })
  const [{ id, size, inline, part }] = ((await uploaded.json()) as Json).files
  assert.deepEqual({ size, inline, path: part.path }, { size: bytes.length, inline: false, path: `/uploads/${id}-noise.bin` })
  assert.deepEqual(await s3.sizesUnder('kept'), [bytes.length])

  assert.equal(await digestOf(await api.fetch(`/api/files/${id}`)), hash('sha256', bytes))

  const { receipt } = await api.turn({ threadId: 'files', content: 'Keep this', parts: [part] })
  assert.equal(receipt.status, 'complete')
  const received = product.calls[0].body.prompt.find(({ type }: Json) => type === 'file')
  assert.equal(received.filename, 'noise.bin')
  assert.equal(new URL(received.url).protocol, 'data:')
  assert.equal(await digestOf(await fetch(received.url)), hash('sha256', bytes))

  await api.fetch('/api/threads/files', { method: 'DELETE' })
  while ((await s3.sizesUnder('kept')).length > 0) await setTimeout(100, undefined, { signal: t.signal })
})
