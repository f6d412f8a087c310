// Three nodes under load, through seeded faults. docs/cluster.md says how to run it for longer.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { check, gistOf } from './faults/checker.ts'
import { Conversation, Evidence } from './faults/clients.ts'
import { FAULTS, LEASE_MS, type Site } from './faults/faults.ts'
import { Random } from './faults/random.ts'
import { Api, type Json } from './support/api.ts'
import { startMember } from './support/fleet.ts'
import { startLink } from './support/link.ts'
import { startScriptedProduct } from './support/load.ts'
import { freePort } from './support/net.ts'
import { startPostgres } from './support/postgres.ts'
import { ADMIN_KEY, createTenant } from './support/turnd.ts'

function count(name: string, fallback: number) {
  const value = Number(process.env[name] ?? fallback)
  assert.ok(Number.isInteger(value) && value > 0, `${name} must be a whole number above 0`)
  return value
}

const SEED = process.env.TURND_FAULT_SEED ?? '1'
const LEAST_FAULTS = count('TURND_FAULTS', Object.keys(FAULTS).length)
const LEAST_TURNS = count('TURND_FAULT_TURNS', 400)
const TURNS_PER_SECOND = count('TURND_FAULT_RATE', 40)
const TURNS_PER_THREAD = 3
const MOST_CONVERSATIONS = 400

test(`every promise holds through faults (seed ${SEED})`, async (t) => {
  const evidence = new Evidence()
  let resumed = 0
  const product = await startScriptedProduct(t, {
    onCall({ prompt, priorMessages, resume }) {
      const { index } = evidence.questions.get(JSON.parse(prompt).name)!
      const asked = priorMessages.filter(({ role }: Json) => role === 'user').map(({ content }: Json) => JSON.parse(content).name)
      const earlier = Array.from({ length: index }, (_, n) => JSON.parse(prompt).name.replace(/\d+$/, n))
      // A question that was cancelled in the queue is in no history.
      const missed = earlier.filter((name) => !asked.includes(name) && !evidence.questions.get(name)!.cancelled)
      evidence.expect(missed.length === 0 && asked.length <= index, 'a turn gets its history', { prompt, asked })
      if (resume) resumed += 1
    },
    onComplete: (receipt, id) => evidence.announcements.getOrInsert(receipt.turnId, new Set()).add(`${id} ${gistOf(receipt)}`),
  })
  const postgres = await startPostgres(t)
  async function startSite(): Promise<Site> {
    const port = await freePort()
    const [toDatabase, fromPeers] = [await startLink(t, postgres.port), await startLink(t, port)]
    const node = `[node]\nlease = "${LEASE_MS}ms"\ndrain = "2s"\nadvertise = "127.0.0.1:${fromPeers.port}"`
    const member = await startMember(t, toDatabase.port, `${product}\n[turns]\nheartbeat = "1s"\n${node}`, port)
    return { member, toDatabase, fromPeers }
  }
  const sites = await Promise.all([startSite(), startSite(), startSite()])
  const urls = sites.map(({ member }) => member.url)
  const tenants = ['acme', 'globex']
  const apis = await Promise.all(tenants.map((tenant) => createTenant(urls[0], tenant)))
  // A budget that is never reached, so that one tenant's turns are counted as they are admitted and settled.
  const admin = new Api(urls[0], ADMIN_KEY)
  await admin.fetch('/admin/tenants/globex', { method: 'PATCH', body: '{"limits":{"costUsdPerMonth":"1000000"}}' })

  const done: Record<string, number> = {}
  let faults = 0
  const isEnough = () => faults >= LEAST_FAULTS && evidence.questions.size >= LEAST_TURNS
  const goesOn = () => !isEnough() && evidence.violations.length === 0 && !t.signal.aborted

  // Each round deals every kind of fault once. Two are under way at a time, on different nodes.
  const random = new Random(SEED)
  const deck: string[] = []
  const unharmed = new Set(sites)
  let database = Promise.resolve()
  const whileDatabaseIsUp = (work: () => Promise<void>) => (database = database.then(work))
  async function harm() {
    while (goesOn()) {
      if (deck.length === 0) deck.push(...random.shuffled(Object.keys(FAULTS)))
      const [kind, site] = [deck.pop()!, random.pick([...unharmed])]
      const [pause, ms] = [random.between(100, LEASE_MS / 2), random.between(100, 2 * LEASE_MS)]
      unharmed.delete(site)
      faults += 1
      await sleep(pause)
      await FAULTS[kind]({ ...site, postgres, ms, whileDatabaseIsUp })
      unharmed.add(site)
      done[kind] = (done[kind] ?? 0) + 1
      if (faults % 25 === 0) console.log(`${faults} faults, ${evidence.questions.size} turns`)
    }
  }

  let isHarming = true
  async function load() {
    const conversations = new Set<Promise<void>>()
    const interval = (1000 * TURNS_PER_THREAD) / TURNS_PER_SECOND
    for (let n = 0, due = performance.now(); isHarming; n += 1, due = Math.max(due + interval, performance.now() - 1000)) {
      await sleep(Math.max(0, due - performance.now()))
      if (conversations.size === MOST_CONVERSATIONS) await Promise.race(conversations)
      // Both tenants use the same thread ids.
      const [own, other] = [n % 2, 1 - (n % 2)]
      const setting = { urls, evidence, random: new Random(`${SEED} ${n}`), tenant: tenants[own], api: apis[own], stranger: apis[other] }
      const held = new Conversation(`t${n >> 1}`, setting).hold(TURNS_PER_THREAD).finally(() => conversations.delete(held))
      conversations.add(held)
    }
    await Promise.all(conversations)
  }
  await Promise.all([load(), Promise.all([harm(), harm()]).finally(() => (isHarming = false))])

  const busy = 'SELECT 1 FROM locks UNION SELECT 1 FROM queue UNION SELECT 1 FROM outbox'
  const isQuiet = async () => assert.deepEqual(await postgres.query(busy), [])
  // The checker names whatever is left.
  await t.waitFor(isQuiet, { interval: 250, timeout: 60_000 }).catch(() => {})
  const outcomes = await check(postgres, admin, evidence)
  t.diagnostic(JSON.stringify({ faults: done, turns: evidence.questions.size, resumed, outcomes }))
  const { violations } = evidence
  assert.ok(violations.length === 0, `${violations.length} violations, among them:\n${violations.slice(0, 10).join('\n')}`)
  assert.ok(outcomes.complete > 0 && resumed > 0, 'the faults must meet running turns')
})
