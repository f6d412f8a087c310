// How long tenants' and operators' requests take with 1,000,000 turns and 10,000 tenants stored: node benches/scale.ts
import { test } from 'node:test'
import { Api } from '../tests/node/support/api.ts'
import { ADMIN_KEY } from '../tests/node/support/turnd.ts'
import { machineLoad, startCluster } from './support/cluster.ts'

/** `acme` has three turns in ten, and 1,000 users. The turns span 100 days, four to a thread. Each tenant has limits. */
const FILL = `
  INSERT INTO tenants (id, settings)
  SELECT 't' || n, '{"limits":{"concurrentTurns":50},"retention":{"threadSeconds":31536000}}' FROM generate_series(1, 9999) n;
  INSERT INTO keys (id, tenant, hash) SELECT left(md5(id), 16), id, sha256(id::bytea) FROM tenants;
  INSERT INTO audit (id, tenant, action, detail) SELECT -n, 't' || n % 9999 + 1, 'key.create', '{}' FROM generate_series(1, 100000) n;
  CREATE TEMP TABLE made AS
  SELECT CASE WHEN n / 4 % 10 < 3 THEN 'acme' ELSE 't' || n / 4 % 9999 + 1 END AS tenant, 'u' || n / 40 % 1000 AS who,
      (n / 4)::text AS thread, n % 4 AS index, at, (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || left(md5(n::text), 20))::uuid AS id
  FROM generate_series(0, 999999) n, LATERAL (SELECT now() - (1000000 - n) * interval '8.64s') a (at);
  INSERT INTO threads (tenant, id, user_id, next_index, created_at, updated_at) SELECT tenant, thread, who, 4, at, at FROM made WHERE index = 3;
  INSERT INTO turns SELECT tenant, id, thread, who, 'complete', 1, at, '{}' FROM made;
  INSERT INTO messages SELECT tenant, thread, index, nullif(index - 1, -1), id, '{"role":"user"}' FROM made;
  INSERT INTO ledger SELECT tenant, at, id, 1, who, 'plain', true, 900, 100, 0, 0, 0, 0.002125, false FROM made;
  INSERT INTO segments SELECT tenant, id, 1, 0, '' FROM made WHERE at > now() - interval '23h';
  INSERT INTO files (tenant, id, user_id, name, media_type, size, bytes, threads) SELECT tenant, id, who, '', '', 0, '', ARRAY[thread] FROM made WHERE index = 0;
  ANALYZE`

test('requests on a full database', async (t) => {
  const { postgres, members: [node], apis: [acme] } = await startCluster(t, 1)
  await postgres.query(FILL)
  const admin = new Api(acme.url, ADMIN_KEY)
  const results: Record<string, { ms: number }> = {}
  async function time(name: string, work: () => Promise<unknown>) {
    const began = performance.now()
    await work()
    results[name] = { ms: Math.round(performance.now() - began) }
  }
  const ask = (api: Api, method: string, path: string, body?: object) =>
    time(`${method} ${path}`, async () => (await api.fetch(path, { method, body: JSON.stringify(body) })).bytes())

  node.signal('SIGTERM')
  await node.life.ended
  await time('a node starts', node.restart)
  const limits = { concurrentTurns: 50, turnsPerMinute: 600, tokensPerDay: 1e12, costUsdPerMonth: '1000000' }
  await ask(admin, 'PATCH', '/admin/tenants/acme', { limits, userLimits: limits })
  const user = new Api(acme.url, (await acme.json('/api/tokens', { userId: 'u1' })).token)
  for (const threadId of ['first', 'second']) {
    await time(`a ${threadId} turn under all limits`, () => user.turn({ threadId, content: '{"name":"","tokens":1}' }))
  }
  await time("a user's GET /api/usage", () => user.json('/api/usage'))
  await ask(acme, 'GET', '/api/usage?groupBy=day,model')
  const reads = ['tenants', 'tenants?offset=9900', 'tenants/t7/keys', 'tenants/t7/export', 'audit', 'audit?tenantId=t7', 'nodes', 'turns']
  for (const path of [...reads, 'usage?tenantId=t7', 'usage?groupBy=tenant', 'usage?groupBy=tenant&from=2020-01-01']) {
    await ask(admin, 'GET', `/admin/${path}`)
  }
  await ask(admin, 'POST', '/admin/tenants/t7/suspend')
  await ask(acme, 'DELETE', '/api/users/u1')
  await ask(admin, 'DELETE', '/admin/tenants/t7')
  console.table(results)
  console.log({ machineLoad: machineLoad() })
})
