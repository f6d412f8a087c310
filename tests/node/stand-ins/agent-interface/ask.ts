// The check that agent-app's client runs on an ask before it shows it. No object may hold a stray key or a null.
import { hash } from 'node:crypto'
import { z } from 'zod'

const identifier = z.string().min(1).max(512).refine((value) => value === value.trim(), 'has outer white space')
const prose = z.string().max(16_384)
const label = prose.min(1)
const count = z.int().positive()
const outcome = z.enum(['accepted', 'declined', 'cancelled'])
const list = <Item extends z.ZodType>(item: Item) => z.array(item).max(1024)
const optional = <Shape extends z.ZodRawShape>(shape: Shape) => z.strictObject(shape).partial()
const distinct = (values: string[]) => new Set(values).size === values.length

const fieldOf = <Extra extends z.ZodRawShape>(type: string, extra: Extra) =>
  optional({ required: z.boolean(), ...extra }).extend({ type: z.literal(type), name: identifier, label })

const options = list(optional({ description: prose }).extend({ value: identifier, label }))
  .min(1)
  .refine((all) => distinct(all.map(({ value }) => value)), 'repeats a value')

const field = z.discriminatedUnion('type', [
  fieldOf('text', { multiline: z.boolean(), placeholder: prose, maxLength: count, default: prose }),
  fieldOf('secret', { placeholder: prose, maxLength: count }),
  fieldOf('number', { min: z.number(), max: z.number(), default: z.number() }),
  fieldOf('boolean', { default: z.boolean() }),
  fieldOf('select', { multi: z.boolean(), allowCustom: z.boolean(), default: list(identifier) }).extend({ options }),
])

const subject = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('tool'), toolName: prose, input: z.json().optional() }),
  z.strictObject({ type: z.literal('command'), command: prose }),
  z.strictObject({ type: z.literal('file'), path: prose, preview: prose.optional() }),
  z.strictObject({ type: z.literal('resource'), uri: prose }),
])

/** RFC 8785 text, which is JavaScript's own JSON with the keys in order of their UTF-16 code units. */
function canonicalJson(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join(',')}]`
  if (!(value instanceof Object)) return JSON.stringify(value)
  const members = Object.entries(value)
    .toSorted(([left], [right]) => (left < right ? -1 : 1))
    .map(([key, member]) => `${JSON.stringify(key)}:${canonicalJson(member)}`)
  return `{${members.join(',')}}`
}

export const InteractionRequestSchema = optional({
  body: prose,
  subject,
  timeoutMs: count,
  onTimeout: z.enum(['default', 'fail', 'wait']),
  default: z.strictObject({ outcome, data: z.record(z.string(), z.json()).optional() }),
  allowedOutcomes: list(outcome),
  responseScopes: list(z.enum(['interaction', 'session', 'persistent'])),
})
  .extend({
    id: identifier,
    kind: identifier,
    title: label,
    answerSpec: z.strictObject({
      fields: list(field).refine((all) => distinct(all.map(({ name }) => name)), 'repeats a name'),
    }),
    binding: z.strictObject({
      runId: identifier,
      provider: identifier,
      environmentId: identifier,
      sessionId: identifier,
      executionId: identifier,
      interactionId: identifier,
    }),
    requestDigest: z.string(),
  })
  .refine((ask) => ask.onTimeout !== 'default' || 'default' in ask, 'onTimeout needs a default')
  .refine((ask) => ask.binding.interactionId === ask.id, 'the binding names another ask')
  .refine(
    ({ requestDigest, ...ask }) => requestDigest === `sha256:${hash('sha256', canonicalJson(ask))}`,
    'the digest does not match',
  )
