// Draws the comparison as one small bar chart for each shape.
import type { Figures } from './load.ts'

const PANELS: [shape: string, figure: keyof Figures, title: string][] = [
  ['steady', 'cpu_us_event', 'CPU per token, µs (less is better)'],
  ['crowd', 'cpu_us_event', 'CPU per token, µs (less is better)'],
  ['crowd', 'p99_ms', 'p99 delay, ms (less is better)'],
  ['short', 'turns_s', 'turns a second'],
  ['firehose', 'events_s', 'tokens a second'],
  ['open', 'server_rss_mb', 'memory, MB (less is better)'],
]
const BARS = [
  ['turnd', 'turnd', '#2563eb'],
  ['peer', 'resumable-stream', '#94a3b8'],
  ['floor', 'nginx', '#cbd5e1'],
]
const [WIDTH, HEIGHT, LABEL, BAR] = [420, 112, 124, 210]

export function chart(results: Record<string, Figures>) {
  const panels = PANELS.map(([shape, figure, title], n) => {
    const values = BARS.map(([system]) => results[`${shape} ${system}`][figure])
    const bars = BARS.map(([, label, colour], row) => {
      const [y, length] = [14 + 22 * row, Math.max(1, Math.round((BAR * values[row]) / Math.max(...values)))]
      const value = values[row].toLocaleString('en', { maximumSignificantDigits: 3 })
      const bar = `<rect x="${LABEL}" y="${y}" width="${length}" height="16" rx="2" fill="${colour}"/>`
      return `<text y="${y + 12}">${label}</text>${bar}<text x="${LABEL + length + 6}" y="${y + 12}">${value}</text>`
    })
    const at = `translate(${20 + WIDTH * (n % 2)} ${32 + HEIGHT * (n >> 1)})`
    return `<g transform="${at}"><text><tspan font-weight="bold">${shape}:</tspan> ${title}</text>${bars.join('')}</g>`
  })
  const size = `width="${2 * WIDTH + 20}" height="${3 * HEIGHT + 12}"`
  const style = 'font-family="sans-serif" font-size="13" fill="#0f172a"'
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} ${style}>\n<rect ${size} fill="#fff"/>\n${panels.join('\n')}\n</svg>\n`
}
