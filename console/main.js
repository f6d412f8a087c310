// Starts the console, and draws it again when the address or the session changes.

import { Session } from './session.js'
import { Shell } from './shell.js'
import { applyTheme } from './theme.js'

applyTheme()
const session = new Session()
session.adoptLink()
let shell = new Shell(session)

session.addEventListener('change', () => {
  shell.close()
  shell = new Shell(session)
})
addEventListener('hashchange', () => {
  session.adoptLink()
  shell.navigate()
})
