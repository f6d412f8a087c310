// An HTTP producer for turnd. Run it with `node producer.ts`, and put your agent in `answer`.
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { json } from 'node:stream/consumers'

// The prompt is a string, or a list of parts when the user sent files.
type Turn = { prompt: string | { text?: string }[] }

async function* answer({ prompt }: Turn) {
  const text = typeof prompt === 'string' ? prompt : prompt.map((part) => part.text ?? '').join('')
  yield { type: 'text', text: 'You said:' }
  for (const word of text.match(/\S+/g) ?? []) yield { type: 'text', text: ` ${word}` }
  yield { type: 'done' } // without it, turnd takes the answer as cut off
}

const server = createServer(async (request, response) => {
  try {
    const turn = (await json(request)) as Turn
    response.writeHead(200, { 'content-type': 'application/x-ndjson' })
    for await (const event of answer(turn)) response.write(`${JSON.stringify(event)}\n`)
  } catch (error) {
    console.error(error)
    response.statusCode = 500
  }
  response.end()
})

server.listen(Number(process.env.PORT ?? 9000), '127.0.0.1', () => {
  console.log(`listening on http://127.0.0.1:${(server.address() as AddressInfo).port}`)
})
