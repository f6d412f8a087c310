// The leanest honest use of the npm package resumable-stream: Redis for resume, PostgreSQL for the two messages, and
// events in the process's memory only. usage: peer.ts PORT PRODUCER_URL PG_URL REDIS_URL
import http from 'node:http'
import pg from 'pg'
import { createClient } from 'redis'
import { createResumableStreamContext } from 'resumable-stream'

const [port, producer, connectionString, url] = process.argv.slice(2)
const db = new pg.Pool({ connectionString, max: 8 })
await db.query('CREATE TABLE messages (id bigserial PRIMARY KEY, thread text, role text, content text); CREATE INDEX ON messages (thread)')
const save = (...values: string[]) =>
  db.query({ name: 'save', text: 'INSERT INTO messages (thread, role, content) VALUES ($1, $2, $3)', values })
const [publisher, subscriber] = await Promise.all([createClient({ url }).connect(), createClient({ url }).connect()])
const streams = createResumableStreamContext({ waitUntil: null, publisher, subscriber })
const agent = new http.Agent({ keepAlive: true })

const answer = (threadId: string, prior: unknown[]) =>
  new ReadableStream<string>({
    start(out) {
      let [rest, text] = ['', '']
      function take(chunk: string) {
        const lines = (rest + chunk).split('\n')
        rest = lines.pop()!
        for (const line of lines) {
          text += JSON.parse(line).text ?? ''
          out.enqueue(`${line}\n`)
        }
      }
      const end = () => save(threadId, 'assistant', text).then(() => out.close())
      http
        .request(producer, { method: 'POST', agent }, (response) => response.setEncoding('utf8').on('data', take).on('end', end))
        .on('error', () => out.close())
        .end(JSON.stringify(prior))
    },
  })

http
  .createServer({ noDelay: true }, async (request, response) => {
    let body = ''
    for await (const chunk of request) body += chunk
    const { threadId, content } = JSON.parse(body)
    const prior = await db.query({ name: 'prior', text: 'SELECT role, content FROM messages WHERE thread = $1 ORDER BY id', values: [threadId] })
    await save(threadId, 'user', content)
    const stream = await streams.createNewResumableStream(crypto.randomUUID(), () => answer(threadId, prior.rows))
    response.writeHead(200, { 'content-type': 'application/x-ndjson' })
    for await (const line of stream!) response.write(line)
    response.end()
  })
  .listen({ port: Number(port), host: '127.0.0.1', backlog: 8192 })
