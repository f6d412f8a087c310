// Drives the Chromium that is on PATH, or that CHROMIUM names.
import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import type { TestContext } from 'node:test'
import { type Browser, type BrowserContextOptions, chromium, type Locator, type Page } from 'playwright-core'
import { defer } from './cleanup.ts'

const PATIENCE_MS = 30_000

export async function startBrowser(t: TestContext) {
  const onPath = process.env.PATH?.split(delimiter).map((folder) => join(folder, 'chromium'))
  const executablePath = process.env.CHROMIUM ?? onPath?.find(existsSync)
  assert.ok(executablePath, 'chromium is not on PATH; scripts/install-tools installs it')
  const browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic', '--disable-sync'] })
  defer(t, () => browser.close())
  return browser
}

/** A page with storage of its own. The test fails if it throws, breaks its policy or asks another origin. */
export async function openPage(t: TestContext, browser: Browser, url: string, options: BrowserContextOptions = {}) {
  const context = await browser.newContext(options)
  context.setDefaultTimeout(PATIENCE_MS)
  const faults: string[] = []
  context.on('weberror', (thrown) => faults.push(`${thrown.error().stack}`))
  context.on('console', (said) => /Content.Security.Policy|Trusted/i.test(said.text()) && faults.push(said.text()))
  context.on('request', (sent) => new URL(sent.url()).origin === new URL(url).origin || faults.push(sent.url()))
  defer(t, async () => {
    if (!t.passed) t.diagnostic(`the page was:\n${await page.locator('body').ariaSnapshot()}`)
    await context.close()
    assert.deepEqual(faults, [])
  })
  const page = await context.newPage()
  await page.goto(url)
  return page
}

export const button = (page: Page, name: string) => page.getByRole('button', { name, exact: true })

/** Waits until `locator` matches elements with just these texts. */
export const shows = (t: TestContext, locator: Locator, texts: string[]) =>
  t.waitFor(async () => assert.deepEqual(await locator.allTextContents(), texts), { timeout: PATIENCE_MS })
