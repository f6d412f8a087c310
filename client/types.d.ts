// The shapes of turnd's wire.

export type JsonObject = Record<string, unknown>
export type Status = 'queued' | 'running' | 'complete' | 'error' | 'cancelled'
export type Failure = { code: string; message: string }

export type Options = {
  /** Where turnd is. In a browser it may be relative to the page. */
  url: string | URL
  /** An API key or a user token. A function is asked before each request, so it can renew a token. */
  key?: string | (() => string | Promise<string>)
  /** Sent with each request, such as `X-User-Id`. */
  headers?: Record<string, string>
  fetch?: typeof fetch
  /** How long to go on reconnecting while nothing arrives. Five minutes by default. */
  retryForMs?: number
  /** After how much silence a connection counts as dead. Keep it above `turns.heartbeat`. 45 s by default. */
  idleMs?: number
}

export type Abortable = { signal?: AbortSignal }
export type ReadOptions = Abortable & {
  /** Called before each pause between two tries. */
  onRetry?: (cause: unknown, pauseMs: number) => void
  /** Called each time that a stream opens. */
  onConnect?: () => void
}
export type RequestOptions = Abortable & {
  /** Sent as JSON, unless it is a `FormData`. */
  body?: object
  query?: Record<string, string | number | undefined>
  headers?: Record<string, string>
}

export type TurnRequest = {
  threadId: string
  content?: string
  /** The idempotency key. The client makes one if there is none. */
  turnId?: string
  /** The id under which the user's message is stored, in place of one that turnd makes. */
  messageId?: string
  /** The id of a user's message, whose place this one takes on a new branch. */
  edit?: string
  /** The id of a question, or of an answer to it. The question is answered again, so there is no `content`. */
  regenerate?: string
  parts?: FilePart[]
  model?: string
  ifBusy?: 'reject' | 'queue' | 'interrupt' | 'steer'
  /** True by default. Turn it off if you append deltas to something that cannot take them back. */
  canRetract?: boolean
  metadata?: JsonObject
  system?: string
  params?: { temperature?: number; topP?: number; maxTokens?: number; stop?: string[]; responseFormat?: JsonObject }
  [other: string]: unknown
}

export type Field = { name: string; label: string; required: boolean } & (
  | { type: 'text'; multiline?: boolean; placeholder?: string; maxLength?: number; default?: string }
  | { type: 'secret'; placeholder?: string; maxLength?: number }
  | { type: 'number'; min?: number; max?: number; default?: number }
  | { type: 'boolean'; default?: boolean }
  | { type: 'select'; options: Choice[]; multi?: boolean; allowCustom?: boolean; default?: string[] }
)
export type Choice = { value: string; label: string; description?: string }
export type Values = Record<string, string | number | boolean | string[]>
export type Ask = {
  id: string
  kind: string
  title: string
  body?: string
  answerSpec: { fields: Field[] }
  allowedOutcomes?: ('accepted' | 'declined' | 'cancelled')[]
  subject?:
    | { type: 'tool'; toolName: string; input?: unknown }
    | { type: 'command'; command: string }
    | { type: 'file'; path: string; preview?: string }
    | { type: 'resource'; uri: string }
}
export type Answer = { id: string; outcome: 'accepted' | 'declined'; data?: Values }

/** A line of a turn's log. A producer may add types of its own, which are passed on as they are. */
export type TurnEvent = { seq: number } & (
  | { type: 'turn'; turnId: string }
  | { type: 'text' | 'reasoning'; text: string }
  | { type: 'tool_call'; call: { toolCallId: string; toolName: string; args: unknown } }
  | { type: 'tool_result'; toolCallId: string; toolName: string; label?: unknown; outcome: ToolOutcome }
  | { type: 'usage'; usage: TokenCounts }
  | NoticePart
  | SteerPart
  | { type: 'queue_update'; data: { queued: Queued[] } }
  | { type: 'interaction'; data: { request: Ask } }
  | { type: 'interaction.cancel'; data: { id: string; reason?: string } }
  | { type: 'interaction.answered'; data: { id: string; outcome: string; answers?: Values } }
  | { type: `plan.${string}`; data?: { plan?: JsonObject }; properties?: { plan?: JsonObject } }
  | { type: `session.run.${'started' | 'completed' | 'failed'}`; data: JsonObject }
  | { type: 'retract'; toSeq: number }
  | { type: 'error'; data: Failure }
  | { type: 'turn_status'; status: 'complete' | 'error' | 'cancelled' }
)
export type Line = TurnEvent | { type: 'heartbeat' }
export type ToolOutcome = { ok: boolean; result?: unknown; message?: string; code?: string }
export type TokenCounts = { promptTokens: number; completionTokens: number; reasoningTokens?: number }

export type TextPart = { type: 'text' | 'reasoning'; text: string; turnId?: string }
export type FilePart = { type: 'image' | 'file'; filename?: string; mediaType?: string; url?: string; path?: string }
export type NoticePart = { type: 'notice'; id: string; noticeKind: string; text: string }
/** What the user said at this point of the answer. */
export type SteerPart = { type: 'steer'; id: string; text: string; files?: FilePart[] }
export type PlanPart = { type: 'plan'; planId: string; status: string; title?: string; body?: string }
export type ToolPart = {
  type: 'tool'
  id: string
  tool: string
  state: { status: 'running' | 'completed' | 'error'; input: unknown; output?: unknown; error?: string; title?: string }
}
/** A stored message leaves the ask's `subject` and `allowedOutcomes` out. */
export type AskPart = Ask & {
  type: 'interaction'
  status: 'pending' | 'answered' | 'declined' | 'cancelled' | 'expired'
  answers?: Values
  cancelReason?: string
}
export type Part = TextPart | FilePart | NoticePart | SteerPart | PlanPart | ToolPart | AskPart

export type Usage = {
  inputTokens: number
  outputTokens: number
  reasoningTokens: number
  cacheReadTokens: number
  cacheWriteTokens: number
  costUsd: number | null
  estimated: boolean
}
export type Attempt = { model: string; ok: boolean; reason?: string; usage: Usage }
export type Attribution = {
  requestedModel: string | null
  servedModel: string | null
  servedProvider: string | null
  servedSource: string | null
  modelFailover: { usedFallback: boolean; attempts: Attempt[] } | null
}
export type Receipt = Attribution & {
  turnId: string
  executionId: string | null
  tenantId: string
  userId: string | null
  threadId: string
  status: Status
  error: Failure | null
  finalText: string
  finishReason: string | null
  usage: Usage
  userMessageId: string | null
  assistantMessageId: string | null
  omittedMessages: number
  gated: boolean
  metadata: JsonObject | null
  startedAt: string
  durationMs: number
}
export type Thread = {
  id: string
  userId: string | null
  title: string
  metadata: JsonObject | null
  createdAt: string
  updatedAt: string
}
export type Message = Attribution & {
  id: string
  parentId: string | null
  role: 'user' | 'assistant' | 'system' | 'tool'
  content: string
  parts: Part[]
  createdAt: string
  turnId: string | null
  status: Status | null
  inputTokens: number | null
  outputTokens: number | null
  costUsd: number | null
}
export type Queued = { turnId: string; content: string; queuedAt: string }
export type Upload = { id: string; name: string; size: number; mediaType: string; inline: boolean; part: FilePart }
