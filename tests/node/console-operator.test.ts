// The console's sign-in and its operator views, in Chromium.
import assert from 'node:assert/strict'
import { createServer } from 'node:http'
import { type TestContext, test } from 'node:test'
import type { Page } from 'playwright-core'
import { Api } from './support/api.ts'
import { button, openPage, shows, startBrowser } from './support/browser.ts'
import { listen } from './support/net.ts'
import { text } from './support/product.ts'
import { startPuppet, usage } from './support/puppet.ts'
import { ADMIN_KEY, createTenant, startNode } from './support/turnd.ts'

const visit = (page: Page, name: string) => page.getByRole('link', { name, exact: true }).click()
const confirm = (page: Page, name: string) => page.getByRole('dialog').getByRole('button', { name, exact: true }).click()
const row = (page: Page, name: RegExp) => page.getByRole('row', { name }).waitFor()

test("the console's operator views", async (t) => {
  let hookStatus = 500
  const hook = await listen(t, createServer((_, response) => response.writeHead(hookStatus).end()))
  const puppet = await startPuppet(t)
  const config = `${puppet.config}\n[hooks]\nsecret_env = "HOOK_SECRET"\nturn_complete = "${hook}"\n`
  const env = { HOOK_SECRET: `whsec_${btoa('a-secret-for-the-console-suite')}` }
  const api = await createTenant(await startNode(t, { config, env }))
  const browser = await startBrowser(t)
  const open = (t: TestContext) => openPage(t, browser, `${api.url}/#admin=${ADMIN_KEY}`)

  await t.test('signing in tells the keys apart, and signing out forgets them', async (t) => {
    const page = await openPage(t, browser, api.url)
    const signIn = async (key: string) => {
      await page.getByLabel('Key').fill(key)
      await page.keyboard.press('Enter')
    }
    await signIn('wrong')
    await page.getByText('does not know that key').waitFor()
    await signIn(api.key)
    await shows(t, page.locator('aside footer strong'), ['acme'])
    await visit(page, 'Nodes')
    await shows(t, page.locator('h1'), ['This needs the admin key'])
    await signIn(ADMIN_KEY)
    await row(page, /alive 127\.0\.0\.1:\d+/)
    await button(page, 'Sign out').click()
    await shows(t, page.locator('h1'), ['Sign in'])
    assert.equal(await page.evaluate('sessionStorage.length + localStorage.length'), 0)
  })

  await t.test('a turn is seen running, then in the usage, then as an undelivered hook', async (t) => {
    const page = await open(t)
    await page.getByText('Nothing is running').waitFor()
    await api.post('/api/chat', { threadId: 'report', content: 'Hello' }, { prefer: 'respond-async', 'x-user-id': 'ada' })
    const attempt = await puppet.next()
    await row(page, /acme ada report .*running/)
    attempt.end(text('Hi.'), usage(100_000, 20_000))
    await page.getByText('Nothing is running').waitFor()

    await visit(page, 'Usage')
    await row(page, /app\/large 1 120,000 \$0\.60/)
    await button(page, 'Cost').click()
    await page.getByRole('img', { name: /app\/large: \$0\.60/ }).waitFor()
    await visit(page, 'acme')
    await row(page, /ada 1 120,000/)

    await visit(page, 'Hooks')
    await row(page, /acme .*500/)
    const retried = page.waitForResponse('**/admin/outbox/retry')
    await button(page, 'Retry all').click()
    assert.deepEqual(await (await retried).json(), { due: 1 })
    hookStatus = 204
    await page.getByText('Nothing is waiting').waitFor()
  })

  await t.test('a tenant is made, used, limited, suspended and deleted', async (t) => {
    const page = await open(t)
    const stored = () => new Api(api.url, ADMIN_KEY).json('/admin/tenants/globex')
    await visit(page, 'Tenants')
    await button(page, 'New tenant').click()
    await page.getByLabel('Id').last().fill('acme')
    await confirm(page, 'Create')
    await page.getByRole('dialog').getByRole('alert').waitFor()
    await page.getByLabel('Id').last().fill('globex')
    await confirm(page, 'Create')
    await confirm(page, 'Use it in the playground')
    await page.getByLabel('Model').selectOption('fast')
    await page.getByLabel('Message').fill('Hello')
    await button(page, 'Send').click()
    const attempt = await puppet.next()
    assert.deepEqual([attempt.request.tenantId, attempt.request.model], ['globex', 'small'])
    attempt.end(text('Hi.'))
    await button(page, 'Copy answer').waitFor()

    await visit(page, 'Tenants')
    await visit(page, 'globex')
    await button(page, 'Edit limits').click()
    await page.getByLabel('USD per month').first().fill('12.5')
    await page.getByLabel('Concurrent turns').last().fill('2')
    await confirm(page, 'Save')
    await row(page, /USD per month \$12\.50 None/)
    assert.equal((await stored()).userLimits.concurrentTurns, 2)

    await page.getByRole('button', { name: /^Rotate/ }).click()
    await page.getByLabel('Minutes').fill('5')
    await confirm(page, 'Rotate')
    const rotated = new Api(api.url, (await page.locator('.secret code').textContent())!)
    assert.equal((await rotated.json('/api/me')).tenantId, 'globex')
    await confirm(page, 'Done')
    await page.getByRole('row', { name: /in 4 minutes/ }).getByRole('button', { name: /^Revoke/ }).click()
    await confirm(page, 'Revoke')
    await shows(t, page.getByRole('button', { name: /^Revoke/ }), ['Revoke'])
    await visit(page, 'Playground')
    await page.getByText('no longer accepts the key').waitFor()
    await page.goBack()

    await button(page, 'Suspend').click()
    await confirm(page, 'Suspend')
    await button(page, 'Resume').waitFor()
    assert.equal((await stored()).status, 'suspended')
    await button(page, 'Delete tenant').click()
    await page.getByLabel('Type its id').fill('globex')
    await confirm(page, 'Delete')
    await shows(t, page.locator('h1'), ['Tenants'])
    assert.match((await stored()).status, /^delet/)
  })
})
