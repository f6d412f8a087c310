// Ties what a test starts to that test's end.
import { chmod, mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { TestContext } from 'node:test'

const stacks = new WeakMap<TestContext, AsyncDisposableStack>()

/** Runs `undo` when the test ends, however it ends. What was started last is undone first. */
export function defer(t: TestContext, undo: () => void | Promise<void>) {
  const stack = stacks.getOrInsertComputed(t, () => {
    t.after(() => stack.disposeAsync())
    return new AsyncDisposableStack()
  })
  stack.defer(undo)
}

/** An empty folder that other users may pass through, since PostgreSQL never runs as root. */
export async function scratchDir(t: TestContext) {
  const dir = await mkdtemp(join(tmpdir(), 'turnd-'))
  defer(t, () => rm(dir, { recursive: true, force: true, maxRetries: 5 }))
  await chmod(dir, 0o755)
  return dir
}
