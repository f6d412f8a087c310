// The frame around the views, for one set of keys.

/** @import { Turnd } from '../client/index.js' */
/** @import { Role, Session } from './session.js' */
/** @import { IconName } from './ui/icons.js' */
import { ThreadList } from './chat/threads.js'
import { currentRoute, go, href } from './route.js'
import { toggleTheme } from './theme.js'
import { button, iconButton } from './ui/controls.js'
import { fill, h } from './ui/dom.js'
import { icon } from './ui/icons.js'
import { hooks } from './views/hooks.js'
import { inspector } from './views/inspector.js'
import { nodes } from './views/nodes.js'
import { playground } from './views/playground.js'
import { running } from './views/running.js'
import { signIn } from './views/sign-in.js'
import { tenant } from './views/tenant.js'
import { tenants } from './views/tenants.js'
import { usage } from './views/usage.js'

/**
 * @typedef {object} Context
 * @property {string | undefined} id What the address names after the view.
 * @property {Role} role Whose client the view was given.
 * @property {AbortSignal} signal Fires when the view is left.
 * @property {Session} session
 * @property {Promise<string | undefined>} ownTenant The tenant whose key is signed in.
 * @property {() => void} threadsChanged
 */
/** @typedef {(api: Turnd, context: Context) => HTMLElement} View */

/** `roles` are the keys that open a view, the preferred one first. @type {{ name: string, label: string, icon: IconName, roles: Role[], view: View }[]} */
const ROUTES = [
  { name: 'chat', label: 'Playground', icon: 'chat', roles: ['key'], view: playground },
  { name: 'turns', label: 'Inspector', icon: 'inspect', roles: ['key'], view: inspector },
  { name: 'running', label: 'Running turns', icon: 'pulse', roles: ['admin'], view: running },
  { name: 'usage', label: 'Usage', icon: 'chart', roles: ['admin', 'key'], view: usage },
  { name: 'tenants', label: 'Tenants', icon: 'key', roles: ['admin'], view: (api, it) => (it.id ? tenant : tenants)(api, it) },
  { name: 'nodes', label: 'Nodes', icon: 'nodes', roles: ['admin'], view: nodes },
  { name: 'hooks', label: 'Hooks', icon: 'hook', roles: ['admin'], view: hooks },
]

const brand = () => h('div', { class: 'brand' }, h('img', { src: 'console/logo.svg', alt: '' }), 'turnd')

export class Shell {
  #session
  #clients
  #threads
  #ownTenant
  #main = h('main', { tabindex: -1 })
  #links = ROUTES.map((route) => h('a', { href: href(route.name) }, icon(route.icon), route.label))
  /** A drawer on a narrow screen. On a wide one, the style sheet keeps it in sight. */
  #sidebar = h('aside', { id: 'sidebar', popover: 'auto' })
  #view = new AbortController()

  /** @param {Session} session */
  constructor(session) {
    const [key, admin] = [session.client('key'), session.client('admin')]
    this.#session = session
    this.#clients = { key, admin }
    this.#threads = key && new ThreadList(key)
    /** The views report what is wrong with a key. @type {Promise<string | undefined>} */
    this.#ownTenant = Promise.resolve(key?.request('GET', '/api/me')).then((me) => me?.tenantId, () => undefined)
    if (key || admin) {
      fill(document.body, h('div', { class: 'shell' }, this.#frame(), this.#main))
      this.navigate()
    } else {
      fill(document.body, h('main', { class: 'gate' }, brand(), signIn(session)))
    }
  }

  #frame() {
    const who = h('strong', {}, this.#clients.key ? '' : 'Operator')
    void this.#ownTenant.then((id) => id && (who.textContent = id))
    const keys = [this.#clients.key && 'tenant', this.#clients.admin && 'admin'].filter(Boolean).join(' and ')
    fill(
      this.#sidebar,
      h('header', {}, brand(), iconButton('plus', 'New thread', () => go('chat'))),
      h('nav', { 'aria-label': 'Views' }, this.#links.slice(0, 2), h('h2', {}, 'Operate'), this.#links.slice(2)),
      this.#threads?.element,
      h(
        'footer',
        {},
        h('div', {}, who, h('small', {}, keys)),
        iconButton('theme', 'Switch between light and dark', toggleTheme),
        iconButton('leave', 'Sign out', () => this.#session.signOut()),
      ),
    )
    const menu = h('button', { class: 'icon-button', popovertarget: 'sidebar', 'aria-label': 'Menu' }, icon('menu'))
    const skip = button('Skip to content', () => this.#main.focus(), { class: 'button skip' })
    return [skip, h('header', { class: 'top' }, menu, brand()), this.#sidebar]
  }

  navigate() {
    if (!this.#main.isConnected) return
    const [name, id] = currentRoute()
    const opener = (/** @type {(typeof ROUTES)[number]} */ { roles }) => roles.find((role) => this.#clients[role])
    const route = ROUTES.find((it) => it.name === name) ?? ROUTES.find(opener) ?? ROUTES[0]
    const role = opener(route)
    const api = role && this.#clients[role]
    this.close()
    this.#view = new AbortController()
    const threadsChanged = () => void this.#threads?.refresh()
    const context = { id, signal: this.#view.signal, session: this.#session, ownTenant: this.#ownTenant, threadsChanged }

    document.title = `${route.label} · turnd`
    this.#links.forEach((link, at) => (link.ariaCurrent = ROUTES[at] === route ? 'page' : null))
    this.#threads?.markCurrent()
    this.#sidebar.togglePopover(false)
    fill(this.#main, role && api ? route.view(api, { ...context, role }) : h('div', { class: 'gate' }, signIn(this.#session, route.roles[0])))
    this.#main.scrollTop = 0
    // On a touch screen, a focused field would cover half the page with a keyboard.
    const field = matchMedia('(pointer: coarse)').matches ? null : this.#main.querySelector('[autofocus]')
    const first = field instanceof HTMLElement ? field : this.#main
    first.focus()
  }

  close() {
    this.#view.abort()
    for (const dialog of document.querySelectorAll('dialog')) dialog.close()
  }
}
