// The ledger: by day as a chart, and by model and by payer as tables.

/** @import { View } from '../shell.js' */
/** @import { Totals, UsageReport, UsageRow } from './admin.js' */
import { href } from '../route.js'
import { columnChart } from '../ui/chart.js'
import { segments } from '../ui/controls.js'
import { card, empty, loader, mono, page, stats, table } from '../ui/data.js'
import { fill, h } from '../ui/dom.js'
import { compact, count, counted, UNKNOWN, usd } from '../ui/format.js'

const DAY_MS = 86_400_000
const MOST_SERIES = 6
const MOST_ROWS = 20
const dayLabel = new Intl.DateTimeFormat('en', { month: 'short', day: 'numeric', timeZone: 'UTC' })

/** @param {Totals} row */
const tokensOf = (row) => row.inputTokens + row.outputTokens
/** @type {Record<string, { of: (row: Totals) => number, format: (value: number) => string, finest: number }>} */
const MEASURES = {
  Tokens: { of: tokensOf, format: compact, finest: 1 },
  Turns: { of: (row) => row.turns, format: compact, finest: 1 },
  Cost: { of: (row) => Number(row.costUsd), format: usd, finest: 0.001 },
}

/** @type {View} */
export function usage(api, { id, role, signal }) {
  const tenantId = role === 'admin' ? id : undefined
  const isOfAll = role === 'admin' && !tenantId
  let length = 30

  async function read() {
    const days = Array.from({ length }, (_, at) => new Date(Date.now() - (length - 1 - at) * DAY_MS).toISOString().slice(0, 10))
    /** @type {(groupBy: string) => Promise<UsageReport>} */
    const report = (groupBy) =>
      api.request('GET', role === 'admin' ? '/admin/usage' : '/api/usage', { signal, query: { groupBy, tenantId, from: days[0], to: days.at(-1) } })
    const [daily, models, payers] = await Promise.all(['day,model', 'model', isOfAll ? 'tenant' : 'user'].map(report))
    return { days, daily: daily.usage, models: models.usage, payers: payers.usage, total: daily.total }
  }

  const view = loader({ signal }, read, ({ days, daily, models, payers, total }) => {
    if (daily.length === 0) return card('By day', empty('chart', 'No usage in these days', 'A turn is counted when it settles.'))
    const chart = h('div')
    const draw = (/** @type {string} */ measure) => void fill(chart, dailyChart(days, daily, models, MEASURES[measure]))
    draw('Tokens')
    return [
      stats([
        ['Turns', count(total.turns), counted(total.abandonedAttempts, 'abandoned attempt')],
        ['Input tokens', count(total.inputTokens)],
        ['Output tokens', count(total.outputTokens)],
        ['Cost', usd(Number(total.costUsd)), total.unpricedAttempts > 0 && `without ${counted(total.unpricedAttempts, 'unpriced attempt')}`],
      ]),
      card('By day', chart, segments('Measure', Object.keys(MEASURES), draw)),
      h(
        'div',
        { class: 'columns even' },
        ranking('Model', models, ({ model }) => mono(model)),
        isOfAll
          ? ranking('Tenant', payers, (row) => h('a', { href: href('usage', row.tenantId ?? undefined) }, row.tenantId))
          : ranking('User', payers, ({ userId }) => userId ?? UNKNOWN),
      ),
    ]
  })
  const choose = (/** @type {string} */ range) => {
    length = Number.parseInt(range)
    void view.refresh()
  }
  const about = `Of ${isOfAll ? 'all tenants' : (tenantId ?? 'the key that is signed in')}, by UTC day. Abandoned attempts count too.`
  return page({ title: 'Usage', about, actions: [segments('Period', ['7 days', '30 days', '90 days'], choose, '30 days')] }, view.element)
}

/** @param {string[]} days @param {UsageRow[]} daily @param {UsageRow[]} models @param {(typeof MEASURES)[string]} measure */
function dailyChart(days, daily, models, { of, format, finest }) {
  // Ranked by tokens whatever is measured, so that a model keeps its colour.
  const ranked = models.toSorted((a, b) => tokensOf(b) - tokensOf(a)).map(({ model }) => model || 'no model')
  const series = ranked.length > MOST_SERIES ? [...ranked.slice(0, MOST_SERIES - 1), 'others'] : ranked
  const byDay = Map.groupBy(daily, (row) => row.day)
  const columns = days.map((day) => {
    const values = series.map(() => 0)
    for (const row of byDay.get(day) ?? []) values[Math.min(ranked.indexOf(row.model || 'no model'), series.length - 1)] += of(row)
    return { label: dayLabel.format(new Date(day)), values }
  })
  return columnChart({ series, columns, format, finest })
}

/** @param {string} heading @param {UsageRow[]} rows @param {(row: UsageRow) => Node | string} name */
function ranking(heading, rows, name) {
  const top = rows.toSorted((a, b) => tokensOf(b) - tokensOf(a)).slice(0, MOST_ROWS)
  return card(
    `By ${heading.toLowerCase()}`,
    table(top, [
      [heading, name, 'wide'],
      ['Turns', (row) => count(row.turns), 'number'],
      ['Tokens', (row) => count(tokensOf(row)), 'number'],
      ['Cost', (row) => usd(Number(row.costUsd)), 'number'],
    ]),
    rows.length > top.length && h('small', {}, `The first ${top.length} of ${count(rows.length)}`),
  )
}
