// Where the checkout and the downloaded parts are.
import { join, resolve } from 'node:path'

export const CHECKOUT = resolve(import.meta.dirname, '../../..')
export const PARTS = resolve(process.env.TURND_PARTS ?? join(CHECKOUT, '.parts'))
