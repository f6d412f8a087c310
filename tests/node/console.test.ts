// The playground and the inspector, in Chromium, as the binary serves them.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import { type TestContext, test } from 'node:test'
import type { BrowserContextOptions, Page } from 'playwright-core'
import { button, openPage, shows, startBrowser } from './support/browser.ts'
import { start } from './support/child.ts'
import { scratchDir } from './support/cleanup.ts'
import { text } from './support/product.ts'
import { ask, reasoning, startPuppet, toolCall, toolResult, usage } from './support/puppet.ts'
import { ADMIN_KEY, createTenant, startNode, TURND } from './support/turnd.ts'

const answers = (page: Page) => page.locator('.reply .parts > .markdown')

async function send(page: Page, content: string) {
  await page.getByLabel('Message').fill(content)
  await page.keyboard.press('Enter')
}

test('the console', async (t) => {
  const browser = await startBrowser(t)

  await t.test('a first run prints a link that signs in', async (t) => {
    const cwd = await scratchDir(t)
    const turnd = start(t, TURND, ['serve', '--listen', '127.0.0.1:0', '--data-dir', join(cwd, 'data')], { cwd })
    const link = await turnd.ready(() => /http\S+#key=\S+(?=\n)/.exec(turnd.output.stderr)![0])
    const page = await openPage(t, browser, link)
    await page.getByRole('button', { name: 'Call a tool' }).click()
    assert.doesNotMatch(page.url(), /turnd_/)
    await page.getByText("The tool's word count is 7.").waitFor()
    await page.getByRole('link', { name: 'Hooks' }).click()
    await page.getByText('Nothing is waiting').waitFor()
    await page.goBack()
    await page.goBack()
    assert.doesNotMatch(page.url(), /turnd_/)
  })

  const puppet = await startPuppet(t)
  const api = await createTenant(await startNode(t, { config: puppet.config }))
  const open = (t: TestContext, options?: BrowserContextOptions) =>
    openPage(t, browser, `${api.url}/#key=${api.key}&admin=${ADMIN_KEY}`, options)

  await t.test('its files have a strict policy and can be revalidated', async () => {
    const page = await fetch(api.url)
    assert.match(page.headers.get('content-security-policy')!, /^default-src 'none'; script-src 'self';.*trusted-types 'none'$/)
    assert.equal((await fetch(api.url, { headers: { 'if-none-match': page.headers.get('etag')! } })).status, 304)
    assert.equal((await fetch(`${api.url}/console/missing.js`)).status, 404)
  })

  await t.test('an answer goes on through a reload, and shows in a second tab', async (t) => {
    const page = await open(t)
    await send(page, 'Look it up')
    const attempt = await puppet.next()
    attempt.say(reasoning('Searching.'), toolCall('search', { q: 'turns' }), toolResult('search', { hits: 3 }), text('One, **two'))
    await shows(t, answers(page), ['One, **two'])
    await page.reload()
    attempt.end(text('**, three.'), usage(5, 7))
    await page.getByText('app/large · 12 tokens').waitFor()
    await shows(t, answers(page), ['One, two, three.'])
    await shows(t, page.locator('.reasoning .markdown'), ['Searching.'])
    await page.locator('.tool summary').click()
    await page.getByText('"hits": 3').waitFor()

    const other = await open(t)
    await other.getByRole('link', { name: 'Look it up' }).click()
    await send(other, 'More')
    const second = await puppet.next()
    second.say(text('Four.'))
    await shows(t, answers(page), ['One, two, three.', 'Four.'])
    await shows(t, page.locator('.question'), ['Look it up', 'More'])
    second.end()
  })

  await t.test('an ask is answered, a turn steered and stopped, by keyboard', async (t) => {
    const page = await open(t)
    await page.locator('textarea:focus').waitFor()
    await page.keyboard.type('Deploy\n')
    const attempt = await puppet.next()
    const options = [{ value: 'eu', label: 'Europe' }, { value: 'us', label: 'America' }]
    attempt.say(ask('Where?', [
      { type: 'select', name: 'region', label: 'Region', options },
      { type: 'number', name: 'append', label: 'Copies' },
      { type: 'boolean', name: 'now', label: 'At once' },
      { type: 'secret', name: 'token', label: 'Token' },
      { type: 'text', name: 'note', label: 'Note', required: false },
    ]))
    await page.getByLabel('Europe').focus()
    for (const key of ['ArrowDown', 'Tab', '3', 'Tab', 'Space', 'Tab', 'x']) await page.keyboard.press(key)
    attempt.say(text('Meanwhile.'))
    await shows(t, answers(page), ['Meanwhile.'])
    await page.keyboard.press('Enter')
    await shows(t, page.locator('.ask dd'), ['America', '3', 'Yes'])
    assert.deepEqual(puppet.heard()?.data, { region: ['us'], append: 3, now: true, token: 'x' })

    await page.getByLabel('While a turn runs').selectOption('steer')
    await send(page, 'Slowly')
    await shows(t, page.locator('.reply .question'), ['Slowly'])
    attempt.say(toolCall('deploy', {}))
    await shows(t, page.locator('.tool .badge'), ['running'])
    await page.keyboard.press('Escape')
    await shows(t, page.locator('.reply .badge'), ['answered', 'error', 'cancelled'])
  })

  await t.test('queued messages survive a reload, and can be withdrawn', async (t) => {
    const page = await open(t)
    await send(page, 'First')
    const first = await puppet.next()
    const queued = page.locator('.queued > p')
    await button(page, 'Stop').waitFor()
    await send(page, 'Second')
    await shows(t, queued, ['Second'])
    await send(page, 'Third')
    await shows(t, queued, ['Second', 'Third'])
    await page.reload()
    await button(page, 'Withdraw').first().click()
    await shows(t, queued, ['Third'])
    first.end(text('1'))
    ;(await puppet.next()).end(text('3'))
    await shows(t, answers(page), ['1', '3'])
    await shows(t, page.locator('.question'), ['First', 'Third'])
  })

  await t.test('a failover is retracted in the playground and explained in the inspector', async (t) => {
    const page = await open(t)
    await send(page, 'Fail over')
    const attempt = await puppet.next()
    attempt.say(text('Wrong'))
    await shows(t, answers(page), ['Wrong'])
    const fallback = await puppet.failOver(attempt)
    fallback.say(text('Right'))
    await shows(t, answers(page), ['Right'])
    await page.getByRole('link', { name: 'Inspect', exact: true }).click()
    await shows(t, page.locator('.retracted p'), ['Wrong'])
    fallback.end(usage(1000, 200))
    await page.getByText('Settled: complete').waitFor()
    await page.getByRole('row', { name: /app\/large abandoned .*The model broke/ }).first().waitFor()
    await page.getByRole('row', { name: /app\/small served .* 1,000 200 \$0\.002/ }).waitFor()
    await button(page, 'Raw events').click()
    await page.getByText(/"type":"retract"/).waitFor()
  })

  await t.test('a file is sent, a refusal keeps the draft, and a failure says why', async (t) => {
    const page = await open(t)
    await page.locator('[type=file]').setInputFiles({ name: 'notes.txt', mimeType: 'text/plain', buffer: Buffer.from('hi') })
    const headers = { 'content-type': 'application/json' }
    await page.route('**/api/chat', (route) => route.fulfill({ status: 429, headers, body: '{"error":"Over the limit."}' }), { times: 1 })
    await send(page, 'Read this')
    await page.getByText('Over the limit.').waitFor()
    await button(page, 'Send').click()
    const attempt = await puppet.next()
    assert.deepEqual(attempt.request.prompt.map((part: any) => part.text ?? part.url), ['Read this', 'data:text/plain;base64,aGk='])
    await shows(t, page.locator('.question .attachment'), ['notes.txt'])
    attempt.fail(false)
    await page.getByRole('alert').filter({ hasText: 'The model broke.' }).waitFor()
  })

  await t.test('an answer is regenerated, and a question edited, by keyboard', async (t) => {
    const page = await open(t)
    const questions = page.locator('.question > p')
    const press = (name: string) => button(page, name).first().press('Enter')
    // It is too large to be sent inline.
    await page.locator('[type=file]').setInputFiles({ name: 'log.txt', mimeType: 'text/plain', buffer: Buffer.alloc(1_000_000, 'a') })
    await send(page, 'First')
    ;(await puppet.next()).end(text('1'))
    await button(page, 'Regenerate').waitFor()
    await send(page, 'Second')
    ;(await puppet.next()).fail(false)
    await page.getByRole('alert').waitFor()

    await press('Regenerate')
    const retry = await puppet.next()
    retry.say(text('2'))
    await shows(t, answers(page), ['1', '2'])
    assert.equal(await page.getByRole('button', { name: /Regenerate|Edit/ }).count(), 0, 'they wait for the end')
    retry.end()
    await press('Regenerate')
    const again = await puppet.next()
    again.end(text('Two'))
    await shows(t, answers(page), ['1', 'Two'])
    assert.deepEqual([again.request.prompt, again.request.priorMessages.length], ['Second', 2])

    await press('Edit')
    await page.keyboard.type(' dropped')
    await page.keyboard.press('Escape')
    await page.keyboard.press('Enter')
    await page.keyboard.type(', changed\n')
    const edited = await puppet.next()
    edited.say(text('One'))
    for (const look of [async () => {}, () => page.reload()]) {
      await look()
      await shows(t, answers(page), ['One'])
      await shows(t, questions, ['First, changed'])
      await shows(t, page.locator('.question .attachment'), ['log.txt'])
    }
    edited.end()

    // As the AI SDK edits: the message keeps its id.
    await button(page, 'Regenerate').waitFor()
    const { threadId, userMessageId: id } = edited.request
    await api.post('/api/chat', { threadId, edit: id, messageId: id, content: 'Third' }, { prefer: 'respond-async' })
    ;(await puppet.next()).end(text('3'))
    await shows(t, questions, ['Third'])
  })

  await t.test('what a model or a user wrote stays text', async (t) => {
    const page = await open(t)
    const markup = `<img src="/x" onerror="document.title='ran'"><script>document.title='ran'</script>`
    await send(page, markup)
    const links = `[a](javascript:document.title='ran') [b](data:text/html,x) ![c](${puppet.url}/pixel.png)`
    ;(await puppet.next()).end(toolCall(markup, { markup }), toolResult(markup, markup), text(`${markup}\n\n${links}`))
    await button(page, 'Copy answer').waitFor()
    await shows(t, page.locator('h1, .question, .markdown p:first-child'), [`${markup.slice(0, 79)}…`, markup, markup])
    await shows(t, page.locator('.markdown a'), ['c'])
    assert.equal(await page.locator('main :is(img, script)').count(), 0)
    await page.getByRole('link', { name: 'Inspect', exact: true }).click()
    await page.getByText('Settled: complete').waitFor()
    assert.equal(await page.locator('main :is(img, script)').count(), 0)
  })

  await t.test('on a phone, in the dark, a thread is found, renamed and deleted', async (t) => {
    const page = await open(t, { viewport: { width: 375, height: 700 }, isMobile: true, hasTouch: true, colorScheme: 'dark' })
    await button(page, 'Menu').tap()
    await page.getByRole('link', { name: 'Look it up' }).tap()
    await page.getByText('Four.').waitFor()
    const look = () => page.evaluate('[document.documentElement.scrollWidth, getComputedStyle(document.body).backgroundColor]')
    assert.deepEqual(await look(), [375, 'rgb(18, 20, 23)'])
    await button(page, 'Rename thread').tap()
    await page.getByLabel('Title').fill('Renamed')
    await button(page, 'Rename').tap()
    await shows(t, page.locator('h1'), ['Renamed'])
    await button(page, 'Delete thread').tap()
    await button(page, 'Delete').tap()
    await shows(t, page.locator('h1'), ['New thread'])
    assert.ok((await api.json('/api/threads')).threads.every(({ title }: any) => title !== 'Renamed'))
    await button(page, 'Menu').tap()
    await button(page, 'Switch between light and dark').tap()
    await page.reload()
    assert.deepEqual(await look(), [375, 'rgb(255, 255, 255)'])
  })

  await t.test('Markdown', async (t) => {
    const page = await open(t)
    const draw = (versions: string[]) =>
      page.evaluate(async ([module, ...texts]) => {
        const { markdown } = await import(module)
        const element = texts.reduce((drawn, version) => markdown(version, drawn), undefined)
        return element.innerHTML.replace(/<button.*?<\/button>| (title|target|rel|class)=".*?"/g, '') as string
      }, ['/console/markdown/index.js', ...versions])

    for (const [source, html] of MARKDOWN) assert.equal(await draw([source]), html)
    const whole = MARKDOWN.map(([source]) => source).join('\n\n')
    const prefixes = Array.from(whole, (_, at) => whole.slice(0, at + 1))
    assert.equal(await draw(prefixes), await draw([whole]), 'streamed')
    assert.equal(await draw([whole, prefixes[200]]), await draw([prefixes[200]]), 'retracted')
    for (const long of ['word '.repeat(5000).trim(), `a${'🙂'.repeat(5000)}`]) {
      const pieces = (await draw([long])).split(/<.*?>/)
      assert.ok(pieces.join('') === long && pieces.every((piece) => piece.isWellFormed()))
    }
    assert.match(await draw([`${'>'.repeat(5000)} deep`]), /&gt; deep/)
  })
})

const MARKDOWN = [
  ['## Title ##\ntext\n\n---', '<h3>Title</h3><p>text</p><hr>'],
  ['**a *b* c** *d **e** f* ***g*** ~~h~~ _i_', '<p><strong>a <em>b</em> c</strong> <em>d <strong>e</strong> f</em> <em><strong>g</strong></em> <del>h</del> <em>i</em></p>'],
  ['**a *b*** *c **d***', '<p><strong>a <em>b</em></strong> <em>c <strong>d</strong></em></p>'],
  ['snake_case_name, 2 * 3 * 4, \\*a\\*, ``a`*b*``', '<p>snake_case_name, 2 * 3 * 4, *a*, <code>a`*b*</code></p>'],
  ['[`a`](https://example.com/a_(b)), https://example.com/c_d_.', '<p><a href="https://example.com/a_(b)"><code>a</code></a>, <a href="https://example.com/c_d">https://example.com/c_d</a>_.</p>'],
  ['3. a\n  - b\n\n   c\n4. [x] d', '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul><p>c</p></li><li><p>☑ d</p></li></ol>'],
  ['It was in\n1999. Then:\n- a', '<p>It was in\n1999. Then:</p><ul><li><p>a</p></li></ul>'],
  ['> a\n> > b', '<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>'],
  ['| a | b |\n|---|--:|\n| `x\\|y` | 2 |', '<table><tr><th>a</th><th>b</th></tr><tr><td><code>x|y</code></td><td>2</td></tr></table>'],
  ['````md\n```\n<b>*a*\n\n```\n````', '<figure data-language="md"><figcaption>md</figcaption><pre>```\n&lt;b&gt;*a*\n\n```</pre></figure>'],
  ['```\nopen', '<figure data-language=""><figcaption>text</figcaption><pre>open</pre></figure>'],
]
