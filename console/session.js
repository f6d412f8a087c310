// Who is signed in. A tenant's key and the admin key are separate, and either may be missing.

import { Turnd, TurndError } from '../client/index.js'

/** @typedef {'key' | 'admin'} Role */

const ROLES = /** @type {const} */ (['key', 'admin'])
/** The page may be served under a prefix. */
const BASE = new URL('.', location.href)

/** @param {Role} role */
const slot = (role) => `turnd ${BASE.pathname} ${role}`
/** @param {Role} role */
const stored = (role) => sessionStorage.getItem(slot(role)) ?? localStorage.getItem(slot(role))

/** @param {Role} role */
function forget(role) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(slot(role))
}

/** Fires `change` when a key comes or goes. */
export class Session extends EventTarget {
  /** Why a key was dropped, if turnd refused it. */
  refusal = ''

  /** Takes the keys of a sign-in link, and removes them from the address bar and the history. */
  adoptLink() {
    const given = new URLSearchParams(location.hash.slice(1))
    if (!ROLES.some((role) => given.has(role))) return
    history.replaceState(null, '', '#/')
    for (const role of ROLES) {
      const key = given.get(role)
      if (key) this.use(role, key)
    }
  }

  /** @param {Role} role @param {string} key @param {boolean} [lasting] Whether the key outlives the tab. */
  use(role, key, lasting) {
    forget(role)
    const storage = lasting ? localStorage : sessionStorage
    storage.setItem(slot(role), key)
    this.refusal = ''
    this.dispatchEvent(new Event('change'))
  }

  /** Finds out what kind of key it is, and uses it. @param {string} key @param {boolean} lasting */
  async signIn(key, lasting) {
    const client = new Turnd({ url: BASE, key })
    /** @param {string} path */
    const opens = (path) =>
      client.request('GET', path).then(
        () => true,
        (error) => (error instanceof TurndError && error.status === 401 ? false : Promise.reject(error)),
      )
    // The admin's route first: a tenant's route hands a key that it does not know to the product's authorize hook.
    const role = (await opens('/admin/nodes')) ? 'admin' : (await opens('/api/me')) ? 'key' : undefined
    if (!role) throw new Error('turnd does not know that key. It may have been revoked, or have expired.')
    this.use(role, key, lasting)
  }

  signOut() {
    ROLES.forEach(forget)
    this.dispatchEvent(new Event('change'))
  }

  /** @param {Role} role */
  client(role) {
    const key = stored(role)
    if (!key) return undefined
    /** @type {typeof fetch} */
    const watched = async (url, init) => {
      const response = await fetch(url, init)
      if (response.status === 401 && stored(role) === key) {
        forget(role)
        this.refusal = 'turnd no longer accepts the key that you signed in with.'
        this.dispatchEvent(new Event('change'))
      }
      return response
    }
    return new Turnd({ url: BASE, key, fetch: watched })
  }
}
