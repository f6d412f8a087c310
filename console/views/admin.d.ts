// The shapes of the admin API.

export type Limits = Partial<Record<'concurrentTurns' | 'turnsPerMinute' | 'tokensPerDay' | 'costUsdPerMonth', number | string | null>>
export type Tenant = {
  id: string
  status: 'active' | 'suspended' | 'deleting' | 'deleted'
  createdAt: string
  runningTurns: number
  limits?: Limits | null
  userLimits?: Limits | null
  models?: string[] | null
  retention?: { logSeconds?: number; threadSeconds?: number }
}
export type Key = { id: string; name: string | null; createdAt: string; expiresAt: string | null }
export type ClusterNode = {
  id: string | number
  address: string | null
  version: string
  startedAt: string
  expiresAt: string
  alive: boolean
  runningTurns: number
}
export type RunningTurn = {
  turnId: string
  tenantId: string
  userId: string | null
  threadId: string
  nodeId: string | number | null
  startedAt: string
  adoptions: number
  cancelling: boolean
}
export type Undelivered = {
  tenantId: string
  turnId: string
  attempts: number
  lastError: string | null
  createdAt: string
  nextAttemptAt: string | null
}
export type Totals = {
  turns: number
  abandonedAttempts: number
  inputTokens: number
  outputTokens: number
  costUsd: string
  unpricedAttempts: number
}
export type UsageRow = Totals & Record<'tenantId' | 'day' | 'model' | 'userId', string | null>
export type UsageReport = { usage: UsageRow[]; total: Totals }
