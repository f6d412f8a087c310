// A small agent that speaks as much of omp's protocol as turnd uses, so that CI need not install omp.
// The same cases run against the real one under --full, which keeps this honest.
import { execFile } from 'node:child_process'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'

type Json = Record<string, any>

const flag = (name: string) => (process.argv.includes(name) ? process.argv[process.argv.indexOf(name) + 1] : '')
const settings = (name: string) => JSON.parse(readFileSync(join(process.env.HOME!, '.omp/agent', name), 'utf8'))
const gateway: Json = Object.values<Json>(settings('models.yml').providers)[0]
const models: string[] = gateway.models.map(({ id }: Json) => id)
const workspace = flag('--cwd')
const system = flag('--append-system-prompt') && readFileSync(flag('--append-system-prompt'), 'utf8')

let [model, level, file, counter] = [models[0], 'off', '', 0]
let session: { messages: Json[]; goal: Json | null } = { messages: [], goal: null }
let running: { abort: AbortController; done: Promise<void> } | undefined
const waiting: Json[] = []
const dialogs = new Map<string, (reply: Json) => void>()

function emit(type: string, fields: Json = {}) {
  const bytes = Buffer.from(JSON.stringify({ type, ...fields }))
  if (bytes.length < 2 ** 20) return void process.stdout.write(`${bytes}\n`)
  const [size, chunkId] = [2 ** 18, `chunk-${++counter}`]
  const count = Math.ceil(bytes.length / size)
  for (let index = 0; index < count; index++) {
    const data = bytes.toString('base64', index * size, (index + 1) * size)
    emit('rpc_chunk', { chunkId, index, count, byteLength: bytes.length, data })
  }
}

function remember(...messages: Json[]) {
  session.messages.push(...messages)
  writeFileSync(file, JSON.stringify(session))
}

function setGoal(goal: Json) {
  session.goal = { ...session.goal, ...goal }
  remember()
  emit('goal_updated', { goal: session.goal })
}

async function* complete(body: Json, signal?: AbortSignal) {
  const headers = { authorization: `Bearer ${process.env[gateway.apiKey]}` }
  const request = { method: 'POST', headers, body: JSON.stringify({ model, ...body }), signal }
  let response = await fetch(`${gateway.baseUrl}/chat/completions`, request)
  for (let tries = 1; tries < 6 && response.status >= 429 && !response.headers.has('x-should-retry'); tries++) {
    await sleep(Number(response.headers.get('retry-after-ms')))
    response = await fetch(response.url, request)
  }
  if (!response.ok) throw Object.assign(new Error(await response.text()), { isRefusal: true })
  let torn = ''
  for await (const text of response.body!.pipeThrough(new TextDecoderStream())) {
    const events = (torn + text).split('\n\n')
    torn = events.pop()!
    for (const event of events.filter((event) => event !== 'data: [DONE]')) yield JSON.parse(event.slice(6)).choices[0]?.delta ?? {}
  }
}

async function reply(signal: AbortSignal) {
  const [messageId, role] = [`msg-${++counter}`, 'assistant']
  const written = { thinking: '', text: '' }
  let [call, error]: (Json | undefined)[] = []
  const messages = [{ role: 'system', content: system }, ...session.messages]
  emit('message_start', { messageId, message: { role, model, content: [] } })
  try {
    const effort = level === 'off' ? {} : { reasoning_effort: level }
    for await (const delta of complete({ messages, tools: ['bash'], ...effort }, signal)) {
      call ??= delta.tool_calls?.[0]
      for (const [contentIndex, kind, more] of [[0, 'thinking', delta.reasoning_content], [1, 'text', delta.content]] as const) {
        if (!more) continue
        written[kind] += more
        const assistantMessageEvent = { type: `${kind}_delta`, contentIndex, delta: more }
        emit('message_update', { messageId, message: { role }, assistantMessageEvent })
      }
    }
  } catch (cause) {
    error = cause as Json
  }
  const stopReason = signal.aborted ? 'aborted' : error ? 'error' : call ? 'toolUse' : 'stop'
  const content = [{ type: 'thinking', thinking: written.thinking }, { type: 'text', text: written.text }]
  emit('message_end', { messageId, message: { role, model, content, stopReason } })
  if (stopReason !== 'error') remember({ role, content: written.text })
  return { call, error }
}

function ask(request: Json) {
  const id = `dialog-${++counter}`
  emit('extension_ui_request', { id, ...request })
  return new Promise<Json>((answer) => dialogs.set(id, answer))
}

async function runTool({ id: toolCallId, function: { name: toolName, arguments: json } }: Json, signal: AbortSignal) {
  const args = JSON.parse(json)
  emit('tool_execution_start', { toolCallId, toolName, args })
  const approval = { method: 'select', approval: true, title: `Allow?\n${args.command}`, options: ['Approve', 'Deny'] }
  let [text, isError] = ['', false]
  if (toolName === 'goal') setGoal({ status: 'complete' })
  else if (toolName === 'ask') text = JSON.stringify((await ask({ method: 'form', html: args.html })).data)
  else if (flag('--approval-mode') !== 'yolo' && (await ask(approval)).value !== 'Approve') [text, isError] = ['denied', true]
  else {
    await new Promise<void>((done) => {
      execFile('/bin/sh', ['-c', args.command], { cwd: workspace, signal }, (error, stdout, stderr) => {
        ;[text, isError] = [stdout + stderr, Boolean(error)]
        done()
      })
    })
  }
  emit('tool_execution_end', { toolCallId, toolName, result: { content: [{ type: 'text', text }] }, isError })
  remember({ role: 'tool', content: text })
}

function hear({ message, images = [] }: Json) {
  const mentioned = [...message.matchAll(/(?:^|\s)@"?([^\s"]+)/g)].map(([, path]) => resolve(workspace, path))
  const content = [
    { type: 'text', text: message },
    ...mentioned.filter(existsSync).map((path) => ({ type: 'text', text: readFileSync(path, 'utf8') })),
    ...images.map(({ mimeType, data }: Json) => ({ type: 'image_url', image_url: { url: `data:${mimeType};base64,${data}` } })),
  ]
  remember({ role: 'user', content })
  emit('message_end', { messageId: `msg-${++counter}`, message: { role: 'user', content: message } })
}

async function work(signal: AbortSignal) {
  const prompts: Json[] = []
  let [status, attempt] = ['', 0]
  emit('agent_start')
  while (!status) {
    const heard = waiting.splice(0)
    heard.forEach(hear)
    prompts.push(...heard)
    const { call, error } = await reply(signal)
    const next = models[models.indexOf(model) + 1]
    if (session.goal?.status === 'active' && session.goal.tokenBudget < 100) setGoal({ status: 'budget-limited' })
    if (call && !error) await runTool(call, signal)
    if (signal.aborted) status = 'aborted'
    else if (error && (error.isRefusal ? !next : attempt === 2)) status = 'error'
    else if (error) {
      if (next) emit('retry_fallback_applied', { from: model, to: (model = next), role: 'default' })
      emit('auto_retry_start', { attempt: ++attempt, maxAttempts: 2, delayMs: 0.5, errorMessage: error.message })
    } else if (!call && !waiting.length && session.goal?.status !== 'active') status = 'completed'
  }
  running = undefined
  emit('agent_end', { messages: [] })
  for (const { id } of prompts) emit('prompt_result', { id, status, sessionSettled: true })
  emit('session_settled')
}

function wake() {
  const abort = new AbortController()
  running ??= { abort, done: sleep(0).then(() => work(abort.signal)) }
}

const commands: Record<string, (command: Json) => unknown> = {
  negotiate_protocol() {},
  set_event_filter() {},
  get_state: () => ({ isSettled: !running }),
  set_model: (command) => void ([model, level] = [command.modelId, command.thinkingLevel]),
  open_session({ sessionDir, sessionId }) {
    const resumed = existsSync((file = join(sessionDir, `${sessionId}.json`)))
    if (resumed) session = JSON.parse(readFileSync(file, 'utf8'))
    return { resumed }
  },
  prompt(command) {
    if (command.message.startsWith('/')) return { agentInvoked: false }
    waiting.push(command)
    wake()
  },
  async abort_and_restore_queue() {
    waiting.length = 0
    if (session.goal?.status === 'active') setGoal({ status: 'paused' })
    running?.abort.abort()
    await running?.done
  },
  async compact({ customInstructions }) {
    emit('manual_compaction_start')
    const deltas = await Array.fromAsync(complete({ messages: [...session.messages, { role: 'user', content: customInstructions }] }))
    const summary = deltas.map(({ content }) => content).join('')
    session.messages = []
    remember({ role: 'user', content: summary })
    emit('manual_compaction_end', { result: { summary }, aborted: false })
  },
  goal({ op, objective, token_budget: tokenBudget }) {
    if (op === 'drop') session.goal = null
    if (op === 'create') remember({ role: 'user', content: objective })
    if (op === 'create') setGoal({ id: crypto.randomUUID(), objective, tokenBudget, status: 'active' })
    if (op === 'resume') setGoal({ status: 'active' })
    if (op === 'create' || op === 'resume') wake()
    return { goal: session.goal }
  },
}

emit('ready', { protocolVersion: 1, supportedProtocolVersions: [1, 2] })
createInterface({ input: process.stdin })
  .on('close', () => process.exit())
  .on('line', async (line) => {
    const { id, type, ...command } = JSON.parse(line)
    if (type === 'extension_ui_response') return dialogs.get(id)?.(command)
    emit('response', { id, command: type, success: true, data: await commands[type]({ id, ...command }) })
  })
