// Runs the code that the docs show.
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { CHECKOUT } from './paths.ts'

/** The first `js` block of a page in docs/clients, as a module. `aliases` swaps a package for one version of it. */
export async function snippetUrl(page: string, aliases: Record<string, string> = {}) {
  const [, code] = /```js\n(.*?)```/s.exec(await readFile(join(CHECKOUT, 'docs/clients', page), 'utf8'))!
  const resolved = code.replaceAll(/ from '(.+)'/g, (_, name) => ` from '${import.meta.resolve(aliases[name] ?? name)}'`)
  return `data:text/javascript,${encodeURIComponent(resolved)}`
}

export const snippet = async (page: string, aliases?: Record<string, string>) => import(await snippetUrl(page, aliases))
