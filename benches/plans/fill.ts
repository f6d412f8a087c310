// A database with 1,000,000 settled turns of 10,000 tenants, in the order in which they would have been written.
import type { Postgres } from '../../tests/node/support/postgres.ts'

/**
 * The turns span 100 days, four to a thread. `acme` has one in five, 1,000 users, and the thread `long` of 5,000 turns.
 * Each other tenant has limits and a retention.
 */
const TURNS = `
  CREATE UNLOGGED TABLE made AS
  SELECT n, CASE WHEN n / 4 % 5 = 0 THEN 'acme' ELSE 't' || n / 4 % 9999 + 1 END AS tenant,
      CASE WHEN long THEN 'writer' ELSE 'u' || n / 20 % 1000 END AS who,
      CASE WHEN long THEN 'long' ELSE (n / 4)::text END AS thread,
      CASE WHEN long THEN n / 800 * 4 ELSE 0 END + n % 4 AS index, at,
      (lpad(to_hex((date_part('epoch', at) * 1000)::bigint), 12, '0') || left(md5(n::text), 20))::uuid AS id
  FROM generate_series(0, 999999) n, LATERAL (SELECT now() - (1000000 - n) * interval '8.64s', n % 800 < 4) a (at, long)`

/** Each receipt is a copy of `receipt`. The logs of a day have expired, and the last 50,000 receipts are undelivered. */
const rows = (receipt: string) => [
  `INSERT INTO messages SELECT tenant, thread, 2 * index + side, nullif(2 * index + side - 1, -1), id::text || side,
       '{"role":"' || (ARRAY['user', 'assistant'])[side + 1] || '","content":"Hello"}'
   FROM made, LATERAL (SELECT generate_series(0, 1)) s (side);
   INSERT INTO ledger SELECT tenant, at, id, 1, who, 'plain', true, 900, 100, 0, 0, 0, 0.002125, false FROM made;
   ANALYZE messages, ledger`,
  `INSERT INTO tenants (id, settings)
   SELECT 't' || n, '{"limits":{"concurrentTurns":50},"retention":{"threadSeconds":31536000}}' FROM generate_series(1, 9999) n;
   INSERT INTO keys (id, tenant, hash) SELECT left(md5(id), 16), id, sha256(id::bytea) FROM tenants;
   INSERT INTO audit (id, tenant, action, detail) SELECT -n, 't' || n % 9999 + 1, 'key.create', '{}' FROM generate_series(1, 100000) n;
   INSERT INTO threads (tenant, id, user_id, next_index, created_at, updated_at)
   SELECT tenant, thread, who, index + 1, at, at FROM made WHERE index = CASE thread WHEN 'long' THEN 4999 ELSE 3 END;
   INSERT INTO turns SELECT tenant, id, thread, who, 'complete', 1, at, ${receipt}, 2 * index + 1 FROM made;
   INSERT INTO turn_keys SELECT tenant, thread, id, id, '', index, 2 * index FROM made WHERE tenant = 'acme';
   INSERT INTO segments SELECT tenant, id, 1, 0, E'{"seq":1,"type":"turn_status","status":"complete"}\\n' FROM made
   WHERE at > now() - interval '48h';
   INSERT INTO outbox SELECT tenant, id, ${receipt}, 9, 'refused', at, now() + interval '1h' FROM made WHERE n >= 950000;
   INSERT INTO files (tenant, id, user_id, name, media_type, size, bytes, threads)
   SELECT tenant, id, who, '', '', 0, '', ARRAY[thread] FROM made WHERE n % 12 = 0;
   ANALYZE tenants, keys, audit, threads, turns, turn_keys, segments, outbox, files`,
]

/** The database must have the tenant `acme`, and one settled turn. */
export async function fill(postgres: Postgres) {
  await postgres.query(TURNS)
  await Promise.all(rows('(SELECT receipt FROM turns LIMIT 1)').map(postgres.query))
  await postgres.query('DROP TABLE made')
  await postgres.query('VACUUM (INDEX_CLEANUP off)')
}
