// The loud tenant of benches/neighbour.ts: a producer that answers at once, and clients that never pause or back off.
import { randomUUID } from 'node:crypto'
import { createServer } from 'node:http'
import { finished } from 'node:stream/promises'
import { Api } from '../../tests/node/support/api.ts'
import { open } from '../../tests/node/support/load.ts'

const CLIENTS = Number(process.env.FLOOD_CLIENTS ?? 256)
const ANSWER = `${'{"type":"text","text":"flood "}\n'.repeat(20)}{"type":"done"}\n`

createServer({ noDelay: true }, (request, response) => {
  request.resume().on('end', () => response.writeHead(200, { 'content-type': 'application/x-ndjson' }).end(ANSWER))
}).listen(Number(process.argv[2]), '127.0.0.1', () => process.send!('ready'))

let isFlooding = false
process.on('message', async (order: 'stop' | { url: string; key: string }) => {
  isFlooding = order !== 'stop'
  if (order === 'stop') return
  const [api, began, answers] = [new Api(order.url, order.key), performance.now(), { ran: 0, refused: 0 }]
  async function client() {
    while (isFlooding) {
      const response = await open(api, '/api/chat', { threadId: randomUUID(), content: 'More', model: 'instant' })
      await finished(response.resume())
      answers[response.statusCode === 200 ? 'ran' : 'refused'] += 1
    }
  }
  await Promise.all(Array.from({ length: CLIENTS }, client))
  const rate = (count: number) => Math.round((1000 * count) / (performance.now() - began))
  process.send!({ 'flood ran/s': rate(answers.ran), 'refused/s': rate(answers.refused) })
})
