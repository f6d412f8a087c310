// The slowest statements behind the routes and chores, with 1,000,000 turns and 10,000 tenants stored.
// usage: plans.ts [FILE]     FILE gets the plan of each statement's slowest run.
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { Api, type Json } from '../tests/node/support/api.ts'
import { ADMIN_KEY } from '../tests/node/support/turnd.ts'
import { fill } from './plans/fill.ts'
import { machineLoad, startCluster, startTurn } from './support/cluster.ts'

const SETTINGS = {
  shared_buffers: '1GB',
  max_wal_size: '8GB',
  fsync: 'off',
  logging_collector: 'on',
  log_destination: 'jsonlog',
  log_filename: 'plans',
  log_rotation_size: '0',
  shared_preload_libraries: 'auto_explain',
}
const RECORDING = { log_min_duration: '0', log_nested_statements: 'on', log_analyze: 'on', log_buffers: 'on', log_timing: 'off' }
const SCRIPT = JSON.stringify({ name: 'quick', tokens: 1 })
const SHOWN = 16

async function send(api: Api, method: string, path: string, body?: Json) {
  return (await api.fetch(path, { method, body: JSON.stringify(body) })).text()
}

/** All that a chat does, on one thread. */
async function converse(api: Api, threadId: string) {
  const thread = `/api/threads/${threadId}`
  const keyed = { threadId, content: SCRIPT, turnId: 'once' }
  await api.turn(keyed)
  const { turnId, userMessageId } = (await api.turn(keyed)).receipt
  await api.turn({ threadId, content: SCRIPT, edit: userMessageId })
  await send(api, 'POST', '/ai-sdk/chat', { id: threadId, message: { id: 'a', role: 'user', parts: [{ type: 'text', text: SCRIPT }] } })
  const run = { threadId, runId: 'r', messages: [{ id: 'b', role: 'user', content: SCRIPT }] }
  for (const _ of ['runs', 'is repeated']) await send(api, 'POST', '/ag-ui', run)

  const form = new FormData()
  form.set('file', new Blob(['x'.repeat(1 << 20)], { type: 'text/plain' }), 'notes.txt')
  const { files: [file] } = (await (await api.fetch('/api/chat/upload', { method: 'POST', body: form })).json()) as Json
  await api.turn({ threadId, content: SCRIPT, parts: [file.part] })
  for (const method of ['GET', 'DELETE']) await send(api, method, `/api/files/${file.id}`)

  const { response } = await startTurn(api, { name: threadId, tokens: 600, pauseMs: 100 })
  const queue = () => api.post('/api/chat', { threadId, content: SCRIPT, ifBusy: 'queue' }, { prefer: 'respond-async' })
  const [withdrawn, queued] = [await queue(), await queue()].map(({ headers }) => headers.get('x-turn-id'))
  const follower = await api.fetch(`${thread}/stream`)
  const reads = [thread, `${thread}/messages`, `${thread}/queue`, `/ai-sdk/chat/${threadId}/messages`, `/api/chat/replay/${turnId}`]
  for (const path of [...reads, `/api/chat/running?threadId=${threadId}`, `/api/chat/interactions?threadId=${threadId}`]) await send(api, 'GET', path)
  for (const turn of [withdrawn, response.resume().headers['x-turn-id']]) await send(api, 'POST', `/api/turns/${turn}/cancel`)
  await api.fetch(`/api/turns/${queued}`, { headers: { prefer: 'wait=60' } })
  await follower.body!.cancel()

  for (const path of [`/ai-sdk/chat/${threadId}/stream`, '/api/threads', '/api/usage']) await send(api, 'GET', path)
  await send(api, 'PATCH', thread, { title: 'Done' })
  await send(api, 'DELETE', thread)
}

async function operate(admin: Api) {
  const lists = ['tenants', 'tenants?offset=9900', 'tenants/t7/keys', 'tenants/t7/export', 'nodes', 'turns', 'usage?groupBy=tenant']
  const filtered = ['audit', 'usage', 'outbox'].flatMap((list) => [`${list}?tenantId=t7`, `${list}?tenantId=acme`])
  for (const path of [...lists, ...filtered, 'audit', 'outbox']) await send(admin, 'GET', `/admin/${path}`)
  const { undelivered: [{ turnId }] } = await admin.json('/admin/outbox?tenantId=t8')
  for (const which of [{ turnId }, { tenantId: 't7' }]) await send(admin, 'POST', '/admin/outbox/retry', which)
  const { id } = await admin.json('/admin/tenants/t7/keys', {})
  await send(admin, 'POST', `/admin/tenants/t7/keys/${id}/rotate`, { overlapSeconds: 60 })
  await send(admin, 'DELETE', `/admin/tenants/t7/keys/${id}`)
  for (const change of ['suspend', 'resume']) await send(admin, 'POST', `/admin/tenants/t7/${change}`)
  await send(admin, 'DELETE', '/admin/tenants/t7')
  await send(admin, 'PATCH', '/admin/tenants/t9', { retention: { threadSeconds: 86400 } })
  for await (const _ of (await admin.fetch('/admin/tenants/acme/export')).body!);
}

/** Each statement's slowest run in a log of auto_explain, the slowest first. */
function slowest(log: string) {
  const runs = log.split('\n').slice(0, -1).flatMap((line) => {
    const [, ms, statement, plan] = /^duration: (\S+) ms {2}plan:\nQuery Text: (.*?)\n([^\n]*\(cost=.*)/s.exec(JSON.parse(line).message) ?? []
    if (!plan) return []
    const [, hit = 0, read = 0] = /Buffers: shared(?: hit=(\d+))?(?: read=(\d+))?/.exec(plan) ?? []
    return { statement: statement.replace(/\s+/g, ' ').trim(), ms: Number(ms), buffers: Number(hit) + Number(read), plan }
  })
  const byStatement = Map.groupBy(runs.toSorted((a, b) => b.ms - a.ms), ({ statement }) => statement)
  return [...byStatement.values()].map((all) => ({ ...all[0], calls: all.length }))
}

test('statements on a full database', async (t) => {
  const { postgres, members: [node], apis: [acme] } = await startCluster(t, 1)
  async function configure(settings: Record<string, string>, prefix = '') {
    for (const [name, value] of Object.entries(settings)) await postgres.query(`ALTER SYSTEM SET ${prefix}${name} = '${value}'`)
  }
  await acme.turn({ threadId: 'first', content: SCRIPT })
  node.signal('SIGTERM')
  await node.life.ended
  await configure(SETTINGS)
  await postgres.stop('SIGINT')
  await postgres.resume()
  await fill(postgres)
  await configure(RECORDING, 'auto_explain.')
  await postgres.query('SELECT pg_reload_conf()')
  await node.restart()

  const admin = new Api(acme.url, ADMIN_KEY)
  const limits = { concurrentTurns: 50, turnsPerMinute: 600, tokensPerDay: 1e12, costUsdPerMonth: '1000000' }
  await send(admin, 'PATCH', '/admin/tenants/acme', { limits, userLimits: limits })
  await converse(new Api(acme.url, (await acme.json('/api/tokens', { userId: 'writer' })).token), 'long')
  await converse(acme, '999980')
  await send(acme, 'POST', '/api/threads', { messages: [{ role: 'user', content: 'Hello' }] })
  await send(acme, 'DELETE', '/api/users/u1')
  await operate(admin)
  await startTurn(acme, { name: 'orphan', tokens: 600, pauseMs: 100 }).then(({ response }) => response.destroy())
  node.signal('SIGKILL')
  await node.restart()
  // Long enough for the takeover, and for each chore.
  await sleep(8000)

  const statements = slowest(await readFile(join(postgres.options.cwd, 'data/log/plans.json'), 'utf8'))
  const report = statements.map(({ statement, ms, buffers, calls, plan }) => `${ms} ms, ${buffers} buffers, ${calls} calls\n${statement}\n${plan}\n`)
  if (process.argv[2]) await writeFile(process.argv[2], report.join('\n'))
  const row = ({ statement, ms, buffers, calls }: (typeof statements)[0]) => ({ statement: statement.slice(0, 72), calls, 'max ms': Math.round(ms), buffers })
  console.table(statements.slice(0, SHOWN).map(row))
  console.log({ statements: statements.length, machineLoad: machineLoad() })
})
