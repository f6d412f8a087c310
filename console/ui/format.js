// Figures as people read them. One that is unknown is a dash.

export const UNKNOWN = '–'

const whole = new Intl.NumberFormat('en')
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 })
const cents = new Intl.NumberFormat('en', { style: 'currency', currency: 'USD' })
const slivers = new Intl.NumberFormat('en', { style: 'currency', currency: 'USD', maximumSignificantDigits: 3 })
const relative = new Intl.RelativeTimeFormat('en', { numeric: 'auto' })
const absolute = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium' })

/** @param {number | null | undefined} value */
export const count = (value) => (value == null ? UNKNOWN : whole.format(value))

/** @param {number} value */
export const compact = (value) => short.format(value)

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`

/** @param {number | null | undefined} amount */
export const usd = (amount) => (amount == null ? UNKNOWN : (amount > 0 && amount < 0.1 ? slivers : cents).format(amount))

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))} ms`
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`
  const minutes = Math.floor(ms / 60_000)
  return minutes < 60 ? `${minutes} min ${Math.floor(ms / 1000) % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`
}

/** @param {string} time */
export const dateTime = (time) => absolute.format(new Date(time))

/** Such as "3 minutes ago". @param {string} time */
export function fromNow(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000
  const units = /** @type {const} */ ([['day', 86_400], ['hour', 3600], ['minute', 60], ['second', 1]])
  const [unit, size] = units.find(([, length]) => Math.abs(seconds) >= length) ?? ['second', 1]
  return relative.format(Math.trunc(seconds / size), unit)
}

/** @param {unknown} value */
export const json = (value) => (typeof value === 'string' ? value : (JSON.stringify(value, null, 2) ?? ''))

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error))
