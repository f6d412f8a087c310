// Stacked columns, drawn with boxes so that they fit any width and their labels keep their size.

import { h } from './dom.js'

const GRID_LINES = 4
const MOST_LABELS = 6

/**
 * @param {object} chart
 * @param {string[]} chart.series At most six, as the style sheet has six colours.
 * @param {{ label: string, values: number[] }[]} chart.columns
 * @param {(value: number) => string} chart.format
 * @param {number} chart.finest The smallest step of the axis.
 */
export function columnChart({ series, columns, format, finest }) {
  const totals = columns.map(({ values }) => values.reduce((sum, value) => sum + value, 0))
  const step = roundStep(Math.max(finest, Math.max(...totals) / GRID_LINES))
  const ticks = Array.from({ length: GRID_LINES + 1 }, (_, at) => h('span', {}, format(step * (GRID_LINES - at))))
  const labelEvery = Math.ceil(columns.length / MOST_LABELS)

  const drawn = columns.map(({ label, values }, at) => {
    const boxes = values.map((value, which) => {
      const box = h('i', { class: `series-${which}` })
      box.style.height = `${(100 * value) / (step * GRID_LINES)}%`
      return value > 0 && box
    })
    const shares = values.flatMap((value, which) => (value > 0 ? `${series[which]}: ${format(value)}` : []))
    const text = [`${label}: ${format(totals[at])}`, ...shares].join('\n')
    const isLabelled = (columns.length - 1 - at) % labelEvery === 0
    return h('div', { role: 'img', 'aria-label': text, title: text, 'data-label': isLabelled && label }, boxes)
  })
  return h(
    'div',
    { class: 'chart' },
    h('div', { class: 'axis', 'aria-hidden': 'true' }, ticks),
    h('div', { class: 'plot' }, drawn),
    h('ul', { class: 'legend' }, series.map((name, which) => h('li', {}, h('i', { class: `series-${which}` }), name))),
  )
}

/** The least of 1, 2 and 5 times a power of ten that is at least `least`. @param {number} least */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least))
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10)
}
