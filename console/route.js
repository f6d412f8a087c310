// Addresses within the console. They live in the fragment, so the server needs no route for them.

/** @param {string} name @param {string} [id] */
export const href = (name, id) => (id === undefined ? `#/${name}` : `#/${name}/${encodeURIComponent(id)}`)

/** @returns {[name: string, id: string | undefined]} */
export function currentRoute() {
  const [, name = '', id] = location.hash.split('/')
  try {
    return [name, id ? decodeURIComponent(id) : undefined]
  } catch {
    return [name, id]
  }
}

/** @param {string} name @param {string} [id] */
export function go(name, id) {
  if (location.hash === href(name, id)) dispatchEvent(new HashChangeEvent('hashchange'))
  else location.hash = href(name, id)
}
