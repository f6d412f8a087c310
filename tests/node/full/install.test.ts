// What is committed installs, and runs away from the checkout.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import { test } from 'node:test'
import { pathToFileURL } from 'node:url'
import { run } from '../support/child.ts'
import { scratchDir } from '../support/cleanup.ts'
import { CHECKOUT, PARTS } from '../support/paths.ts'
import { startTurnd } from '../support/turnd.ts'

test('installed with cargo install --git, turnd runs a demo turn', { timeout: 30 * 60_000 }, async (t) => {
  const cwd = await scratchDir(t)
  const install = ['install', 'turnd', '--git', pathToFileURL(CHECKOUT).href, '--locked', '--debug', '--root', cwd]
  // The build folder is kept between runs, and apart from the one whose binary the other suites use.
  await run(t, 'cargo', [...install, '--target-dir', join(PARTS, 'install-target')], { cwd })

  const binary = join(cwd, 'bin/turnd')
  const api = await startTurnd(t, { binary })
  const printed = await run(t, binary, ['chat', 'Hello', '--url', api.url, '--key', api.key, '--thread', 'demo'], { cwd })

  const [, answer] = await api.messages('demo')
  assert.match(answer.content, /scripted/i)
  assert.equal(printed.trim(), answer.content.trim())
})
