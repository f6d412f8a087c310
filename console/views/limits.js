// A tenant's limits, for all of it and for each of its users.

/** @import { Limits, Tenant } from './admin.js' */
/** @import { Change } from './tenant.js' */
import { button, dialog, field } from '../ui/controls.js'
import { card, table } from '../ui/data.js'
import { h } from '../ui/dom.js'
import { count, usd } from '../ui/format.js'

const COST = 'costUsdPerMonth'
/** @type {{ name: keyof Limits, label: string, unit: string }[]} */
const KINDS = [
  { name: 'concurrentTurns', label: 'Concurrent turns', unit: 'at once' },
  { name: 'turnsPerMinute', label: 'Turns per minute', unit: 'turns a minute' },
  { name: 'tokensPerDay', label: 'Tokens per day', unit: 'tokens a day' },
  { name: COST, label: 'USD per month', unit: 'a month' },
]
const SCOPES = /** @type {const} */ ([['limits', 'Whole tenant'], ['userLimits', 'Each user']])

/** @param {Limits | null | undefined} limits @param {keyof Limits} name */
const shown = (limits, name) => (limits?.[name] == null ? undefined : (name === COST ? usd : count)(Number(limits[name])))

/** @param {Limits | null | undefined} limits */
export const describeLimits = (limits) =>
  KINDS.flatMap(({ name, unit }) => (shown(limits, name) ? `${shown(limits, name)} ${unit}` : [])).join(', ') || 'None'

/** @param {Tenant} tenant @param {Change} change */
export function limitsCard(tenant, change) {
  const fieldsets = () =>
    SCOPES.map(([scope, legend]) => {
      const input = (/** @type {(typeof KINDS)[number]} */ { name, label }) =>
        field(label, { name: `${scope}.${name}`, value: tenant[scope]?.[name], type: 'number', min: 0, step: name === COST ? 'any' : 1, placeholder: 'None' })
      return h('fieldset', { class: 'pairs' }, h('legend', {}, legend), KINDS.map(input))
    })
  const submit = (/** @type {FormData} */ data) => {
    const value = (/** @type {string} */ scope, /** @type {string} */ name) => {
      const text = `${data.get(`${scope}.${name}`)}`
      // Money stays a string, so that it is never a float.
      return text === '' ? null : name === COST ? text : Number(text)
    }
    const patch = SCOPES.map(([scope]) => [scope, Object.fromEntries(KINDS.map(({ name }) => [name, value(scope, name)]))])
    return change('PATCH', '', Object.fromEntries(patch))
  }
  const rows = table(KINDS, [
    ['Limit', ({ label }) => label, 'wide'],
    ['Whole tenant', ({ name }) => shown(tenant.limits, name) ?? 'None', 'number'],
    ['Each user', ({ name }) => shown(tenant.userLimits, name) ?? 'None', 'number'],
  ])
  return card('Limits', rows, button('Edit limits', () => dialog({ title: 'Limits', body: fieldsets(), action: 'Save', submit })))
}
