// Drives agent-app's two published readers the way an application does.
import { consumeTurnStream, type TurnObservation } from '@tangle-network/agent-app/stream'
import { type ChatStreamCallbacks, chatTurnRequestInit, streamChatTurn } from '@tangle-network/agent-app/web-react'
import type { Api, Json } from './api.ts'

const startTurn = (api: Api, threadId: string) =>
  api.fetch('/api/chat', chatTurnRequestInit({ threadId, content: 'Hello' }))

const replay = (api: Api, turnId: string, fromSeq: number) => api.fetch(`/api/chat/replay/${turnId}?fromSeq=${fromSeq}`)

const emptyScreen = () => ({
  text: '',
  reasoning: '',
  toolCalls: [] as Json[],
  toolResults: [] as Json[],
  usage: undefined as Json | undefined,
  errors: [] as string[],
})

/** Runs a turn through the browser client, and returns what a page would show at its end. */
export async function showTurn(api: Api, threadId: string, also: ChatStreamCallbacks = {}) {
  let screen = emptyScreen()
  let resumes = 0
  const { turnId } = await streamChatTurn({
    start: () => startTurn(api, threadId),
    resume: (id, fromSeq) => replay(api, id, fromSeq),
    onResetForResume() {
      screen = emptyScreen()
      resumes += 1
    },
    callbacks: {
      ...also,
      onText(delta) {
        screen.text += delta
        also.onText?.(delta)
      },
      onReasoning: (delta) => (screen.reasoning += delta),
      onToolCall: (call) => screen.toolCalls.push(call),
      onToolResult: ({ toolCallId, outcome }) => screen.toolResults.push({ toolCallId, outcome }),
      onUsage: (usage) => (screen.usage = usage),
      onErrorEvent: (message) => screen.errors.push(message),
    },
  })
  return { turnId: turnId!, screen, resumes }
}

/** Runs a turn through the strict reader, which goes on from its checkpoint each time the connection breaks. */
export async function observeTurn(api: Api, threadId: string, onEvent?: (event: Json, turnId: string) => unknown) {
  let response = await startTurn(api, threadId)
  const turnId = response.headers.get('x-turn-id')!
  const log: Json[] = []
  let checkpoint: TurnObservation | undefined

  for (let resumes = 0; ; resumes += 1) {
    try {
      await consumeTurnStream(markingBreaks(response), {
        checkpoint,
        async commit(update) {
          checkpoint = update.checkpoint
          if (update.event.type !== 'heartbeat') log.push(update.event)
          await onEvent?.(update.event, turnId)
        },
      })
    } catch (error) {
      if (!(error instanceof ConnectionBroke)) throw error
      if (!checkpoint?.replayStatus) {
        response = await replay(api, turnId, checkpoint?.lastSeq ?? 0)
        continue
      }
    }
    return { turnId, log, observation: checkpoint!, resumes }
  }
}

class ConnectionBroke extends Error {}

/** Tells a broken connection from a rule that the reader found broken, which must fail the test. */
async function* markingBreaks(response: Response) {
  try {
    yield* response.body!
  } catch (cause) {
    throw new ConnectionBroke('the response broke off', { cause })
  }
}
