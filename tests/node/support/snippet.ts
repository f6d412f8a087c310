// Runs the code that the docs show.
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { CHECKOUT } from './paths.ts'

/** Imports the first `js` block of a page in docs/clients. `aliases` swaps a package for one version of it. */
export async function snippet(page: string, aliases: Record<string, string> = {}) {
  const [, code] = /```js\n(.*?)```/s.exec(await readFile(join(CHECKOUT, 'docs/clients', page), 'utf8'))!
  const resolved = code.replaceAll(/ from '(.+)'/g, (_, name) => ` from '${import.meta.resolve(aliases[name] ?? name)}'`)
  return import(`data:text/javascript,${encodeURIComponent(resolved)}`)
}
