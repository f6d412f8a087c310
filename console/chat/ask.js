// An ask: a form while it waits, and what became of it afterwards.

/** @import { Answer, AskPart, Field, Values } from '../../client/types.js' */
import { markdown } from '../markdown/index.js'
import { field, form } from '../ui/controls.js'
import { badge, facts } from '../ui/data.js'
import { h } from '../ui/dom.js'
import { json } from '../ui/format.js'
import { icon } from '../ui/icons.js'

/** @param {AskPart} ask @param {(answer: Answer) => Promise<void>} respond */
export function askCard(ask, respond) {
  const fields = ask.answerSpec?.fields ?? []
  const waits = ask.status === 'pending'
  const head = [
    h('header', {}, icon('ask'), h('strong', {}, ask.title), badge(waits ? 'waiting for you' : ask.status, waits ? 'live' : undefined)),
    ask.body && markdown(ask.body),
    ask.subject && h('pre', {}, describe(ask.subject)),
  ]
  const attributes = { class: 'ask stack', 'aria-label': ask.title }
  if (!waits) {
    const given = fields.filter(({ name }) => Object.hasOwn(ask.answers ?? {}, name))
    return h('section', attributes, head, given.length > 0 && facts(given.map((it) => [it.label, shown(it, ask.answers ?? {})])))
  }

  const submit = (/** @type {FormData} */ data) =>
    respond(data.has('decline') ? { id: ask.id, outcome: 'declined' } : { id: ask.id, outcome: 'accepted', data: read(fields, data) })
  const allows = (/** @type {Answer['outcome']} */ outcome) => ask.allowedOutcomes?.includes(outcome) ?? true
  const actions = h(
    'div',
    { class: 'actions' },
    allows('accepted') && h('button', { class: 'button primary' }, ask.kind === 'question' ? 'Answer' : 'Approve'),
    allows('declined') && h('button', { class: 'button', name: 'decline', formnovalidate: true }, 'Decline'),
  )
  return form(attributes, submit, head, fields.map(input), actions)
}

/** @param {NonNullable<AskPart['subject']>} subject */
function describe(subject) {
  if (subject.type === 'tool') return `${subject.toolName} ${json(subject.input)}`
  if (subject.type === 'file') return [subject.path, subject.preview].filter(Boolean).join('\n\n')
  return subject.type === 'command' ? subject.command : subject.uri
}

/** Inputs are named by position: a name such as `append` would hide the form's own property. @param {Field} spec @param {number} at */
function input(spec, at) {
  const { label, required } = spec
  const name = `field-${at}`
  switch (spec.type) {
    case 'text':
    case 'secret': {
      const shared = { name, required, placeholder: spec.placeholder, maxlength: spec.maxLength }
      if (spec.type === 'secret') return field(label, { ...shared, type: 'password' })
      if (!spec.multiline) return field(label, { ...shared, value: spec.default })
      return h('label', { class: 'field' }, h('span', {}, label), h('textarea', { ...shared, rows: 3 }, spec.default))
    }
    case 'number':
      return field(label, { name, required, type: 'number', step: 'any', min: spec.min, max: spec.max, value: spec.default })
    case 'boolean':
      return h('label', { class: 'choice' }, h('input', { name, type: 'checkbox', checked: spec.default }), label)
    case 'select': {
      const shared = { name, type: spec.multi ? 'checkbox' : 'radio', required: required && !spec.multi && !spec.allowCustom }
      const choices = spec.options.map(({ value, label: text, description }) =>
        h(
          'label',
          { class: 'choice' },
          h('input', { ...shared, value, checked: spec.default?.includes(value) }),
          h('span', {}, text, description && h('small', {}, description)),
        ),
      )
      const custom = spec.allowCustom && h('input', { name, placeholder: 'Something else', 'aria-label': `${label}: something else` })
      return h('fieldset', {}, h('legend', {}, label), choices, custom)
    }
  }
}

/** @param {Field[]} fields @param {FormData} data @returns {Values} */
function read(fields, data) {
  /** @type {(spec: Field, at: number) => [string, Values[string]][]} */
  const entry = (spec, at) => {
    const given = data.getAll(`field-${at}`).map(String).filter((value) => value.trim())
    if (spec.type === 'boolean') return [[spec.name, given.length > 0]]
    if (given.length === 0) return []
    // What was typed comes last, and wins over a radio button, which cannot be cleared.
    if (spec.type === 'select') return [[spec.name, spec.multi ? given : given.slice(-1)]]
    return [[spec.name, spec.type === 'number' ? Number(given[0]) : given[0]]]
  }
  return Object.fromEntries(fields.flatMap(entry))
}

/** @param {Field} spec @param {Values} answers */
function shown(spec, answers) {
  const value = answers[spec.name]
  if (typeof value === 'boolean') return value ? 'Yes' : 'No'
  if (spec.type !== 'select' || !Array.isArray(value)) return `${value}`
  return value.map((picked) => spec.options.find((option) => option.value === picked)?.label ?? picked).join(', ')
}
