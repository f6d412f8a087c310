// The example producers answer a turn through turnd.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import { test } from 'node:test'
import { start } from './support/child.ts'
import { CHECKOUT } from './support/paths.ts'
import { configFor, startTurnd } from './support/turnd.ts'

const examples = { 'producer.py': 'python3', 'producer.ts': process.execPath }

for (const [file, interpreter] of Object.entries(examples)) {
  test(file, async (t) => {
    const producer = start(t, interpreter, [join(CHECKOUT, 'examples/producers', file)], { env: { PORT: '0' } })
    const api = await startTurnd(t, { config: configFor(await producer.listening('stdout')) })

    const plain = await api.turn({ threadId: 'example', content: 'Grüße to "all" 🙂' })
    assert.equal(plain.text, 'You said: Grüße to "all" 🙂')
    assert.equal(plain.receipt.status, 'complete')

    const note = { type: 'file', filename: 'note.txt', mediaType: 'text/plain', url: 'data:text/plain;base64,aGk=' }
    const withFile = await api.turn({ threadId: 'example', content: 'Read this', parts: [note] })
    assert.equal(withFile.text, 'You said: Read this')
    assert.equal(withFile.receipt.status, 'complete')
  })
}
