// How responsive the console stays while a 50,000-token answer streams in.
//
// A key is typed into the composer ten times a second meanwhile. Its delay runs from the press to the next frame.
/// <reference lib="dom" />
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { openPage, startBrowser } from '../tests/node/support/browser.ts'
import { text } from '../tests/node/support/product.ts'
import { startPuppet } from '../tests/node/support/puppet.ts'
import { startTurnd } from '../tests/node/support/turnd.ts'

const TOKENS = 50_000
const TOKENS_PER_SECOND = 5000
const BATCH = 50
const END = 'Finis'

const SENTENCE = 'A **durable** turn outlives the `tab`, the deploy and the [outage](https://example.com), and settles once. '
const CODE = 'for await (const event of turn) draw(turn.text) // as often as it likes\n'
/** Each is an opening and what is repeated after it. */
const SHAPES = {
  'mixed Markdown': ['', `## Part\n\n${SENTENCE.repeat(4)}\n\n${`- ${SENTENCE}\n`.repeat(3)}\n\`\`\`js\n${CODE.repeat(5)}\`\`\`\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n`],
  'one paragraph': ['', SENTENCE],
  'one code block': ['```js\n', CODE],
  'one list': ['', `- ${SENTENCE}\n`],
}

const percentile = (sorted: number[], share: number) => Math.round(sorted[Math.ceil(share * sorted.length) - 1])

await test('the console under a long answer', async (t) => {
  const puppet = await startPuppet(t)
  const api = await startTurnd(t, { config: puppet.config })
  const browser = await startBrowser(t)
  const results: Record<string, object> = {}

  for (const [shape, [opening, unit]] of Object.entries(SHAPES)) {
    await t.test(shape, async (t) => {
      // A token is about four characters.
      const tokens = (opening + unit.repeat((4 * TOKENS) / unit.length + 1)).match(/[^]{4}/g)!.slice(0, TOKENS)
      const page = await openPage(t, browser, `${api.url}/#key=${api.key}`)
      await page.getByLabel('Message').fill('Go')
      await page.keyboard.press('Enter')
      const attempt = await puppet.next()
      await page.locator('.reply').waitFor()

      const seen = await page.evaluateHandle(() => {
        const record = { keys: [] as number[], frames: [performance.now()] }
        const frame = () => (record.frames.push(performance.now()), requestAnimationFrame(frame))
        requestAnimationFrame(frame)
        addEventListener('keydown', ({ timeStamp }) =>
          requestAnimationFrame(() => setTimeout(() => record.keys.push(performance.now() - timeStamp))),
        )
        return record
      })
      const presses: Promise<void>[] = []
      const typist = setInterval(() => presses.push(page.keyboard.press('a')), 100)
      const started = performance.now()
      for (let at = 0; at < TOKENS; at += BATCH) {
        attempt.say(...tokens.slice(at, at + BATCH).map(text))
        await sleep(Math.max(0, started + (1000 * (at + BATCH)) / TOKENS_PER_SECOND - performance.now()))
      }
      attempt.end(text(` ${END}`))
      const sent = performance.now()
      clearInterval(typist)
      await page.waitForFunction(() => document.querySelector('.reply')?.ariaBusy === 'false')
      const lag = performance.now() - sent
      await Promise.all(presses)
      const { keys, frames } = await seen.jsonValue()
      assert.ok((await page.locator('.markdown').textContent())?.endsWith(END))

      const reloaded = performance.now()
      await page.reload()
      await page.waitForFunction(() => document.querySelector('.markdown'))
      keys.sort((a, b) => a - b)
      results[shape] = {
        'key p50 ms': percentile(keys, 0.5),
        'key p95 ms': percentile(keys, 0.95),
        'longest frame ms': Math.round(Math.max(...frames.slice(1).map((time, at) => time - frames[at]))),
        'frames/s': Math.round((1000 * frames.length) / (frames.at(-1)! - frames[0])),
        'end shown after ms': Math.round(lag),
        'reload ms': Math.round(performance.now() - reloaded),
      }
    })
  }
  console.table(results)
})
