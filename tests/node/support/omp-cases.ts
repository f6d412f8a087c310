// What the omp producer must do, whether its agent is the real omp or the stand-in.
import assert from 'node:assert/strict'
import { globSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import type { TestContext } from 'node:test'
import { Api, events, type Json, readLog, textOf } from './api.ts'
import { type Agent, PROVIDER_KEY, SANDBOXED, startAgents } from './omp.ts'
import { NEVER, type Reply, SUMMARY } from './scripted-model.ts'
import { ADMIN_KEY, TENANT } from './turnd.ts'

const PIXEL = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=='
const PATIENT = { timeout: 30_000 }
const TABLES = {
  default: 'context_tokens = 4000000\nmax_sessions = 3\nsettings.compaction.keepRecentTokens = 20',
  careful: 'approval = "commands"\nmax_sessions = 1\nsession_wait = "200ms"',
  backed: 'fallbacks = ["spare"]\nmax_turn_tokens = 300',
  small: 'max_memory = "768 MiB"\nmax_processes = 128\nmax_disk = "32 MiB"',
}

const bash = (command: string): Reply => ({ tool: ['bash', { command }] })
const ofType = (log: Json[], type: string) => log.filter((line) => line.type === type)
const notices = (log: Json[]) => textOf(log, 'notice')
const attempts = ({ modelFailover }: Json) => modelFailover.attempts.map(({ model, ok }: Json) => [model, ok])

/** Reads a stream up to the lines that a test waits for. */
function follow(response: Response) {
  const [lines, log] = [events(response), [] as Json[]]
  async function until(type: string) {
    for (let next; !(next = await lines.next()).done; ) {
      log.push(next.value)
      if (next.value.type === type) return next.value
    }
    assert.fail(`the stream ended without ${type}: ${JSON.stringify(log.slice(-4))}`)
  }
  return { log, until, turnId: response.headers.get('x-turn-id')! }
}

/** One of a process's files, which is empty once the process has gone. */
function ofProcess(pid: number, file: string) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8')
  } catch {
    return ''
  }
}

const parentOf = (pid: number) => Number(/^PPid:\s+(\d+)/m.exec(ofProcess(pid, 'status'))?.[1])
const processesWith = (word: string) =>
  globSync('[0-9]*', { cwd: '/proc' }).map(Number).filter((pid) => ofProcess(pid, 'cmdline').includes(word))

export const ompCases = (agentOf: (t: TestContext) => Agent | Promise<Agent>) =>
  test('the omp producer', async (t) => {
    const rig = await startAgents(t, await agentOf(t), TABLES)
    const { model } = rig
    let { api, node } = rig
    const sent = () => model.requests.at(-1)!.raw
    const begin = async (body: Json, path = '/api/chat') => follow(await api.post(path, body))
    const command = async (path: string, body: Json = {}) => readLog(await api.post(`/api/threads/${path}`, body))
    const goalOf = async (thread: string) => (await api.json(`/api/threads/${thread}/goal`)).goal
    const workspaces = (file: string, { dataDir } = node) => globSync(join(dataDir, 'agents/*/*/workspace', file))

    async function say(threadId: string, content: string, replies: Reply[], more: Json = {}) {
      model.script(...replies)
      const turn = await api.turn({ threadId, content, ...more })
      assert.deepEqual(turn.log.map(({ seq }) => seq), turn.log.map((_, at) => at + 1))
      assert.ok(!JSON.stringify(turn).includes(PROVIDER_KEY))
      return turn
    }

    async function shell(threadId: string, line: string, more: Json = {}): Promise<string> {
      const { log, receipt } = await say(threadId, 'Run it.', [bash(line), { text: 'Ran.' }], more)
      assert.equal(receipt.status, 'complete', JSON.stringify(receipt.error))
      const { outcome } = ofType(log, 'tool_result')[0]
      return outcome.result ?? outcome.message
    }

    async function restart(signal: NodeJS.Signals, dataDir: string) {
      node.child.kill(signal)
      await node.ended
      node = await rig.startNode(dataDir)
      api = api.at(node.url)
    }

    await t.test('streams text and reasoning, with the key added and the usage metered outside', async () => {
      const { log, receipt } = await say('a', 'Hello.', [{ reasoning: 'Hm.', text: ['Good ', 'day.'] }], { effort: 'low' })
      assert.deepEqual([textOf(log, 'reasoning'), textOf(log), notices(log)], ['Hm.', 'Good day.', ''])
      const usage = { inputTokens: 100, outputTokens: 10, costUsd: 0.00012, estimated: false }
      assert.partialDeepStrictEqual(receipt, { status: 'complete', finalText: 'Good day.', servedModel: 'default/main', usage })
      assert.equal(model.requests.length, 1)
      assert.partialDeepStrictEqual(model.requests[0], { key: `Bearer ${PROVIDER_KEY}`, body: { model: 'main', reasoning_effort: 'low' } })
      assert.match(sent(), /Be brief\./)
    })

    await t.test('runs tools, and streams the session events to those who ask', async () => {
      const replies = [{ text: 'Writing.', ...bash('echo plum-pudding | tee notes.txt') }, { text: ['It is ', 'written.'] }]
      const { log, receipt } = await say('a', 'Take a note.', replies)
      assert.match(ofType(log, 'tool_result')[0].outcome.result, /plum-pudding/)
      assert.deepEqual((await api.messages('a')).at(-1)!.parts.map(({ type }: Json) => type), ['text', 'tool', 'text'])
      assert.equal(receipt.usage.inputTokens, 200)
      assert.deepEqual(ofType(log, 'session.event'), [])
      assert.ok(JSON.stringify(ofType(log, 'skip')).length < JSON.stringify(log).length / 2)

      const read = async (query: string, init?: RequestInit) => readLog(await api.fetch(`/api/turns/${receipt.turnId}/events?${query}`, init))
      const all = await read('')
      const deltas = all.filter((event) => event.assistantMessageEvent?.type === 'text_delta')
      const texts = Object.values(Object.groupBy(deltas, ({ messageId }) => messageId))
      assert.deepEqual(texts.map((of) => of!.map((it) => it.assistantMessageEvent.delta).join('')), ['Writing.', 'It is written.'])
      assert.equal(ofType(all, 'message_end').at(-1)!.messageId, deltas.at(-1)!.messageId)

      const wanted = all.filter(({ type }) => ['message_update', 'tool_execution_end', 'turn_status'].includes(type))
      const filter = 'events=message_update,tool_execution_end'
      for (const { seq } of log.slice(0, -1)) {
        assert.deepEqual(await read(`${filter}&fromSeq=${seq}`), wanted.filter((event) => event.seq > seq))
      }
      const headers = { accept: 'text/event-stream', 'last-event-id': `${wanted[0].seq}` }
      assert.deepEqual(await read(filter, { headers }), wanted.slice(1))

      const { token } = await api.json('/api/stream-tokens', { turnId: receipt.turnId })
      const atTheEnd = { headers: { ...headers, 'last-event-id': `${log.length}` } }
      assert.equal((await fetch(`${api.url}/api/turns/${receipt.turnId}/events?token=${token}`, atTheEnd)).status, 204)
    })

    await t.test("gives the AI SDK an agent's turn without the traces of its session events", async () => {
      model.script(bash('true'), { text: 'Done.' })
      const messages = [{ id: 'm', role: 'user', parts: [{ type: 'text', text: 'Go on.' }] }]
      const stream = await (await api.post('/ai-sdk/chat', { id: 'a', messages })).text()
      assert.match(stream, /tool-output-available.*Done\./s)
      assert.doesNotMatch(stream, /skip|session\.event/)
    })

    await t.test('keeps what looks like a command or a path as text, and reads only mentions', async () => {
      await shell('b', 'echo quince-$((6 * 7)) > fruit.txt')
      const content = '/model spare, then (@fruit.txt) and @fruit.txt'
      assert.equal((await say('b', content, [{ text: 'Just text.' }])).text, 'Just text.')
      assert.ok(sent().includes(content) && !sent().includes('quince-42'))
      await say('b', 'And this?', [{ text: 'A fruit.' }], { mentions: [{ path: 'fruit.txt', name: 'fruit.txt' }] })
      assert.match(sent(), /quince-42/)
    })

    await t.test('shows the model a picture, and gives the tools a file', async () => {
      const parts = [
        { type: 'image', url: `data:image/png;base64,${PIXEL}` },
        { type: 'file', filename: '../my list.csv', url: 'data:text/csv,damson' },
      ]
      await say('b', 'Look.', [{ text: 'Seen.' }], { parts })
      assert.match(sent(), /"image_url"/)
      assert.match(await shell('b', `cat ${/\/[^"\\]*my_list\.csv/.exec(sent())![0]}`), /damson/)
    })

    await t.test('hears a steering message in the turn, and a follow-up after it', async () => {
      const gate = Promise.withResolvers()
      model.script({ text: 'In English.', until: gate.promise }, { text: 'En français.' }, { text: 'Next.' })
      const turn = await begin({ threadId: 'b', content: 'Write.' })
      await turn.until('text')
      const later = async (content: string, ifBusy: string) =>
        (await (await api.post('/api/chat', { threadId: 'b', content, ifBusy }, { prefer: 'respond-async' })).json()) as Json
      assert.equal((await later('Use French.', 'steer')).turnId, turn.turnId)
      const { turnId } = await later('Then this.', 'queue')
      gate.resolve(null)
      assert.equal((await turn.until('turn_status')).status, 'complete')
      assert.equal(textOf(turn.log), 'In English.En français.')
      assert.ok(model.requests[1].raw.includes('Use French.') && !model.requests[1].raw.includes('Then this.'))
      await t.waitFor(async () => assert.partialDeepStrictEqual(await api.receipt(turnId), { status: 'complete', finalText: 'Next.' }), PATIENT)
    })

    await t.test('stops on a cancel, bills the cut reply, and goes on afterwards', async () => {
      model.script({ text: 'Once upon', until: NEVER })
      const turn = await begin({ threadId: 'b', content: 'Tell a story.' })
      await turn.until('text')
      const receipt = await api.json(`/api/turns/${turn.turnId}/cancel`, {})
      assert.partialDeepStrictEqual(receipt, { status: 'cancelled', finalText: 'Once upon', usage: { estimated: true } })
      await model.requests[0].closed
      const { log, text } = await say('b', 'Never mind.', [{ text: 'Fine.' }])
      assert.deepEqual([text, notices(log), model.requests.length], ['Fine.', '', 1])
      assert.match(sent(), /Tell a story/)
    })

    await t.test('retracts what a retry abandons, but not the tool before it', async () => {
      // If the cut came at once, omp might drop the thought before it had passed it on.
      const shown = Promise.withResolvers()
      model.script(bash('true'), { reasoning: 'A lost thought', until: shown.promise, cut: true }, { status: 429 }, { text: 'Recovered.' })
      const { log, until, turnId } = await begin({ threadId: 'b', content: 'Try.' })
      shown.resolve(await until('reasoning'))
      await until('turn_status')
      const receipt = await api.receipt(turnId)
      const [{ seq, toSeq }] = ofType(log, 'retract')
      assert.ok(toSeq >= ofType(log, 'tool_result')[0].seq)
      assert.equal(log[seq].type, 'notice')
      assert.deepEqual((await api.messages('b')).at(-1)!.parts.map(({ type }: Json) => type), ['tool', 'notice', 'text'])
      assert.deepEqual(attempts(receipt), [false, false, true].map((ok) => ['default/main', ok]))
      assert.partialDeepStrictEqual(receipt, { usage: { inputTokens: 200, estimated: false }, modelFailover: { usedFallback: false } })
      assert.equal(receipt.modelFailover.attempts[0].usage.estimated, true)
    })

    await t.test('names a fallback, bills each model at its price, and returns to the first', async () => {
      const backed = { model: 'backed' }
      const { log, receipt } = await say('c', 'Hello.', [bash('true'), { status: 503 }, { status: 503 }, { text: 'Spare.' }], backed)
      assert.partialDeepStrictEqual(receipt, { finalText: 'Spare.', requestedModel: 'backed/main', servedModel: 'backed/spare' })
      assert.deepEqual(attempts(receipt), [['backed/main', false], ['backed/spare', true]])
      assert.deepEqual(receipt.modelFailover.attempts.map(({ usage }: Json) => usage.costUsd), [0.00012, 0.0012])
      assert.match(notices(log), /backed\/spare answers instead/)
      assert.equal((await say('c', 'Again.', [{ text: 'Main.' }], backed)).receipt.servedModel, 'backed/main')
    })

    await t.test('fails a turn whose model refuses, or that uses up its tokens', async () => {
      const refused = await say('b', 'Hello?', [{ status: 401 }, { status: 401 }, { status: 401 }])
      assert.partialDeepStrictEqual(refused.receipt, { status: 'error', error: { code: 'PRODUCER_DENIED' } })
      const { receipt } = await say('c', 'Loop.', [1, 2, 3, 4].map((n) => bash(`echo ${n}`)), { model: 'backed' })
      assert.match(receipt.error.message, /producers\.backed\.max_turn_tokens/)
      assert.equal(model.requests.length, 3)
    })

    await t.test('compacts on request, as a turn that is billed', async () => {
      model.script()
      const log = await command('b/compact', { instructions: 'Keep the fruit.' })
      assert.deepEqual([ofType(log, 'notice')[0].compaction, log.at(-1)!.status], ['done', 'complete'])
      assert.ok(model.requests.some(({ raw }) => raw.includes('Keep the fruit.')))
      assert.equal((await api.receipt(log[0].turnId)).usage.inputTokens, 100 * model.requests.length)
      assert.equal(notices((await say('b', 'And now?', [{ text: 'Short.' }])).log), '')
      assert.ok(sent().includes(SUMMARY) && !sent().includes('Tell a story'))
      await assert.rejects(command('b/compact', { model: 'plain' }), /400.*chain has an agent/)
      await assert.rejects(command('missing/compact'), /404/)
    })

    await t.test('works on a goal until it is met, across a pause', async () => {
      model.script({ text: 'Starting.', until: NEVER })
      const turn = await begin({ objective: 'Tidy the shed.', tokenBudget: 5000 }, '/api/threads/d/goal')
      await turn.until('text')
      assert.match(sent(), /Tidy the shed\./)
      await api.json(`/api/turns/${turn.turnId}/cancel`, {})
      assert.partialDeepStrictEqual(await goalOf('d'), { objective: 'Tidy the shed.', status: 'paused', tokenBudget: 5000 })

      model.script({ tool: ['goal', { op: 'complete' }] }, { text: 'Tidy.' })
      const log = await command('d/goal/resume')
      assert.deepEqual([textOf(log), log.at(-1)!.status, (await goalOf('d')).status], ['Tidy.', 'complete', 'complete'])
      assert.equal(ofType(await command('d/goal/drop'), 'error')[0].data.code, 'NO_GOAL')
      await assert.rejects(api.post('/api/threads/d/goal', { objective: 'Mine.' }, { 'x-user-id': 'stranger' }), /404/)
    })

    await t.test('refuses to resume a goal whose budget is spent, and drops it', async () => {
      model.script(bash('true'), { text: 'Out of tokens.' })
      assert.equal((await command('d/goal', { objective: 'Paint the shed.', tokenBudget: 50 })).at(-1)!.status, 'complete')
      assert.equal((await goalOf('d')).status, 'budget-limited')
      assert.match(ofType(await command('d/goal/resume'), 'error')[0].data.message, /spent its tokenBudget/)
      await command('d/goal/drop')
      assert.equal((await goalOf('d')).status, 'dropped')
    })

    await t.test('asks before a command and with a form, while another thread finds the pool full', async () => {
      const html = '<form><label><input type="radio" name="ship" value="today">Today</label><label><input type="radio" name="ship" value="later">Later</label></form>'
      model.script(bash('touch allowed.txt'), bash('touch refused.txt'), { tool: ['ask', { html }] }, { text: 'Done.' })
      const turn = await begin({ threadId: 'e', content: 'Go.', model: 'careful' })
      for (const [kind, outcome, data] of [['permission', 'accepted'], ['permission', 'declined'], ['question', 'accepted', { ship: ['later'] }]]) {
        const { request } = (await turn.until('interaction')).data
        assert.equal(request.kind, kind)
        const { receipt } = await api.turn({ threadId: 'f', content: 'Me too.', model: 'careful' })
        assert.match(receipt.error.message, /producers\.careful\.max_sessions/)
        await api.json('/api/chat/interactions', { threadId: 'e', id: request.id, outcome, data })
      }
      assert.equal((await turn.until('turn_status')).status, 'complete')
      assert.deepEqual([workspaces('allowed.txt').length, workspaces('refused.txt').length], [1, 0])
      assert.match(ofType(turn.log, 'tool_result')[2].outcome.result, /later/)
      assert.equal((await say('f', 'Now?', [{ text: 'Now.' }], { model: 'careful' })).text, 'Now.')
    })

    await t.test('takes a frame of more than 1 MiB', async () => {
      const pieces = Array.from({ length: 40 }, () => Array.from({ length: 800 }, () => `é${crypto.randomUUID()}`).join(' '))
      const { receipt } = await say('large', 'Write a lot.', [{ text: pieces }])
      assert.ok(receipt.status === 'complete' && receipt.finalText === pieces.join(''), JSON.stringify(receipt.error))
      const ends = await readLog(await api.fetch(`/api/turns/${receipt.turnId}/events?events=message_end`))
      assert.ok(ends.at(-2)!.message.content.at(-1).text === receipt.finalText)
    })

    if (SANDBOXED) {
      await t.test("gives the shell no key, no other thread's files and no database", async () => {
        const [notes] = workspaces('notes.txt')
        const connect = (url: string) => `socat -u /dev/null TCP:${new URL(url).host} && echo reached || echo unreachable`
        const seen = await shell('d', [
          "env; cat /proc/[0-9]*/environ | tr '\\0' '\\n' | sort -u; cat ~/.omp/agent/models.yml",
          `cat ${notes} notes.txt ${join(node.dataDir, '../turnd.toml')}`,
          ...[rig.database, model.url, node.url].map(connect),
        ].join('; '))
        assert.match(seen, /HOME=\/home\/agent/)
        assert.doesNotMatch(seen, new RegExp(`${PROVIDER_KEY}|TURND_DATABASE_URL|TURND_ADMIN_KEY|plum-pudding|api_key_env|reached`))
        assert.equal(seen.match(/unreachable/g)!.length, 3)
      })

      await t.test('gives the tools a user and a localhost', async () => {
        assert.match(await shell('d', '/usr/bin/id -un; getent hosts localhost'), /^agent\n127\.0\.0\.1/)
      })

      await t.test('ends all that a tool has started on a cancel, and keeps its memory', async () => {
        const marker = `500.${process.pid}`
        model.script(bash(`/bin/sh -c 'setsid sleep ${marker}1 >/dev/null 2>&1 & sleep ${marker}2; true'`))
        const turn = await begin({ threadId: 'd', content: 'Serve the medlars.' })
        const sleeping = () => [1, 2].map((n) => processesWith(`sleep\0${marker}${n}`).length)
        await t.waitFor(() => assert.deepEqual(sleeping(), [1, 1]), PATIENT)
        assert.equal((await api.json(`/api/turns/${turn.turnId}/cancel`, {})).status, 'cancelled')
        await t.waitFor(() => assert.deepEqual(sleeping(), [0, 0]), PATIENT)
        assert.equal(notices((await say('d', 'Stopped?', [{ text: 'Yes.' }])).log), '')
        assert.match(sent(), /Serve the medlars/)
      })

      await t.test('fails a turn whose agent is killed, and starts another for the next', async () => {
        model.script({ text: 'Halfway', until: NEVER })
        const turn = await begin({ threadId: 'd', content: 'Count the pears.' })
        await turn.until('text')
        const folders = join(node.dataDir, 'agents/default')
        for (const pid of processesWith(folders)) if (parentOf(pid) === node.child.pid) process.kill(pid, 'SIGKILL')
        assert.equal((await turn.until('error')).data.code, 'PRODUCER_TRUNCATED')
        assert.match(notices((await say('d', 'And?', [{ text: 'Six.' }])).log), /memory was restored/)
        assert.match(sent(), /Halfway/)
      })

      await t.test('limits the disk, and lets the agent tidy up', async () => {
        const small = { model: 'small' }
        const { receipt } = await say('g', 'Fill.', [bash('head -c 40M /dev/urandom > big; sleep 60')], small)
        assert.match(receipt.error.message, /32.0 MiB of disk \(producers\.small\.max_disk\)/)
        await shell('g', 'rm big', small)
        assert.deepEqual(workspaces('big'), [])
      })

      await t.test('limits processes and memory', async () => {
        assert.match(await shell('g', 'grep processes /proc/self/limits', { model: 'small' }), /128 +128/)
        const hog = bash('{ head -c 900M /dev/zero; sleep 60; } | tail')
        const { receipt } = await say('g', 'Eat.', [hog], { model: 'small' })
        assert.equal(receipt.error.code, 'AGENT_OUT_OF_MEMORY')
      })
    }

    await t.test('keeps its memory and its files across a restart', async () => {
      await restart('SIGTERM', 'first')
      const { log } = await say('a', 'Still there?', [bash('cat notes.txt'), { text: 'Yes.' }])
      assert.match(ofType(log, 'tool_result')[0].outcome.result, /plum-pudding/)
      assert.equal(notices(log), '')
      assert.ok(sent().includes('It is written.') && !sent().includes('earlier-messages'))
    })

    await t.test('leaves no process after a kill in mid-turn, and tells the agent what may have run', async () => {
      const marker = `600.${process.pid}`
      model.script({ text: 'Building.', ...bash(`/bin/sh -c 'sleep ${marker}; true'`) })
      const turn = await begin({ threadId: 'a', content: 'Build it.' })
      await turn.until('tool_call')
      if (SANDBOXED) await t.waitFor(() => assert.ok(processesWith(marker).length), PATIENT)
      await restart('SIGKILL', 'first')
      await t.waitFor(() => assert.deepEqual([marker, join(node.dataDir, 'agents')].flatMap(processesWith), []), PATIENT)
      const lost = { status: 'error', error: { code: 'NODE_LOST' }, finalText: 'Building.' }
      await t.waitFor(async () => assert.partialDeepStrictEqual(await api.receipt(turn.turnId), lost), PATIENT)

      const { log } = await say('a', 'What happened?', [{ text: 'I was stopped.' }])
      assert.match(notices(log), /memory was restored/)
      assert.match(sent(), new RegExp(`sleep ${marker}.*outcome is unknown`))
    })

    const other = await rig.startNode('second')
    const second = api.at(other.url)

    await t.test('resumes the session events of a running turn on another node', async () => {
      const gate = Promise.withResolvers()
      model.script({ text: 'First.', ...bash('true'), until: gate.promise }, { text: 'Second.' })
      const turn = await begin({ threadId: 'a', content: 'Twice.' })
      const { seq } = await turn.until('text')
      const reader = follow(await second.fetch(`/api/turns/${turn.turnId}/events?events=message_update&fromSeq=${seq - 1}`))
      const { messageId, assistantMessageEvent } = await reader.until('message_update')
      assert.ok(messageId && assistantMessageEvent.delta === 'First.')
      gate.resolve(null)
      await reader.until('turn_status')
      const all = await readLog(await api.fetch(`/api/turns/${turn.turnId}/events?events=message_update`))
      assert.deepEqual(reader.log, all.filter((event) => event.seq >= seq))
    })

    await t.test('tells an agent on another node the thread, and the first one what it missed', async () => {
      const first = api
      api = second
      const moved = await say('a', 'The word is medlar.', [{ text: 'Noted.' }])
      assert.match(notices(moved.log), /earlier files are not on this node/)
      assert.match(sent(), /It is written\./)
      api = first
      assert.match(notices((await say('a', 'Which word?', [{ text: 'That one.' }])).log), /other nodes wrote/)
      assert.deepEqual([sent().match(/medlar/g)!.length, sent().match(/It is written/g)!.length], [1, 1])

      await second.fetch('/api/threads/a', { method: 'DELETE' })
      assert.doesNotMatch(await shell('a', 'ls; echo listed'), /notes\.txt/)
      assert.doesNotMatch(sent(), /medlar/)
    })

    await t.test("removes a deleted thread's files", async () => {
      assert.equal(workspaces('fruit.txt').length, 1)
      await api.fetch('/api/threads/b', { method: 'DELETE' })
      assert.deepEqual(workspaces('fruit.txt'), [])
    })

    await t.test("ends a deleted user's and a deleted tenant's agents, and removes their files on every node", async () => {
      const folders = ({ dataDir }: { dataDir: string }) => globSync(join(dataDir, 'agents/*/*'))
      const everywhere = (file: string) => [node, other].map((at) => workspaces(file, at).length)
      for (const at of [api, second]) {
        model.script(bash('touch diary.txt'), { text: 'Kept.' })
        await readLog(await at.post('/api/chat', { threadId: 'h', content: 'Keep a diary.' }, { 'x-user-id': 'u1' }))
      }
      assert.deepEqual(everywhere('diary.txt'), [1, 1])
      await api.fetch('/api/users/u1', { method: 'DELETE' })
      await t.waitFor(() => assert.deepEqual(everywhere('diary.txt'), [0, 0]), PATIENT)
      assert.deepEqual(everywhere('allowed.txt'), [1, 0])

      await new Api(other.url, ADMIN_KEY).fetch(`/admin/tenants/${TENANT}`, { method: 'DELETE' })
      await t.waitFor(() => assert.deepEqual([node, other].flatMap(folders), []), PATIENT)
      await t.waitFor(() => assert.deepEqual(processesWith(join(node.dataDir, 'agents')), []), PATIENT)
    })
  })
