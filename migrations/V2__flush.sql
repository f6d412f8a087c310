-- The group commit. It is made of functions because they keep their plans without prepared statements, which
-- PgBouncer may not have, and because each statement in them sees what was committed while the one before waited.
-- A plan that was made while the tables were empty must still suit them when they are full, hence the settings.
-- For the same reason no table is joined with a plain `=`, which lets the planner walk a whole index. `= ANY (ARRAY[x])`,
-- `OFFSET 0` and `ON CONFLICT` leave it only one lookup for each row of the flush.
--
-- Nodes of two releases share these functions during a rollout, so a later change needs a new name.

-- Writes a node's next journal row, and deletes the rows from p_trim_from up to p_keep_from.
-- False means that the row was written before, and the answer lost. TD001 means that the node may not write.
CREATE FUNCTION turnd_append(p_node bigint, p_number bigint, p_frames bytea, p_trim_from bigint, p_keep_from bigint)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    written bigint;
BEGIN
    -- Held until the commit, so that a fence waits for this flush. A row lock would hold up the lease's renewal.
    PERFORM pg_advisory_xact_lock(p_node);
    SELECT coalesce((SELECT j.number FROM journal j WHERE j.node = p_node ORDER BY j.number DESC LIMIT 1), 0)
    INTO written FROM nodes WHERE id = p_node AND NOT fenced;
    IF NOT FOUND THEN
        RAISE 'node % was declared dead', p_node USING ERRCODE = 'TD001';
    ELSIF written < p_number - 1 THEN
        RAISE 'the database has lost commits of node %', p_node USING ERRCODE = 'TD002';
    ELSIF written >= p_number THEN
        -- The newest row is never trimmed, so this also catches a stray copy of a much older flush.
        -- The first try may have been ended while it waited for a standby. Only a write makes this one wait too.
        UPDATE journal SET frames = frames WHERE node = p_node AND number = written;
        RETURN false;
    END IF;
    INSERT INTO journal VALUES (p_node, p_number, p_frames);
    IF p_keep_from > p_trim_from THEN
        DELETE FROM journal WHERE node = p_node AND number >= p_trim_from AND number < p_keep_from;
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION turnd_ledger_rows(p_rows json) RETURNS SETOF ledger LANGUAGE sql STABLE AS $$
    SELECT * FROM json_populate_recordset(ROW(NULL, now(), NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, NULL, false)::ledger, p_rows)
$$;

CREATE FUNCTION turnd_day(p_at timestamptz) RETURNS date LANGUAGE sql IMMUTABLE RETURN (p_at AT TIME ZONE 'UTC')::date;
CREATE FUNCTION turnd_dawn(p_day date) RETURNS timestamptz LANGUAGE sql IMMUTABLE RETURN p_day::timestamp AT TIME ZONE 'UTC';
CREATE FUNCTION turnd_month() RETURNS date LANGUAGE sql STABLE RETURN turnd_day(date_trunc('month', now(), 'UTC'));

-- The user for whom a turn counts: the thread's owner, who is the caller if the turn makes the thread.
CREATE FUNCTION turnd_payer(p_tenant text, p_thread text, p_caller text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(p_caller, (SELECT user_id FROM threads WHERE tenant = p_tenant AND id = p_thread));
END $$;

-- For each limit of a user, or without one of the tenant: how many more turns it lets start, and when that may grow.
CREATE FUNCTION turnd_room(p_tenant text, p_user text)
RETURNS TABLE (setting text, allowed numeric, room numeric, frees_at timestamptz) LANGUAGE plpgsql STABLE AS $$
DECLARE
    kind text := CASE WHEN p_user IS NULL THEN 'limits' ELSE 'userLimits' END;
    who text := coalesce(p_user, '');
    name text;
BEGIN
    RETURN QUERY SELECT 'status', 0.0, 0.0, now() + interval '1 year' FROM tenants WHERE id = p_tenant AND status <> 'active';
    FOR name, allowed IN SELECT key, value FROM tenants, jsonb_each_text(settings -> kind) WHERE id = p_tenant LOOP
        setting := kind || '.' || name;
        CASE name
        WHEN 'concurrentTurns' THEN
            frees_at := now() + interval '1s';
            room := allowed - CASE WHEN p_user IS NULL THEN (SELECT count(*) FROM locks WHERE tenant = p_tenant)
                ELSE (SELECT count(*) FROM locks WHERE tenant = p_tenant AND user_id = p_user) END;
        WHEN 'turnsPerMinute' THEN
            SELECT allowed - coalesce(sum(turns), 0), coalesce(min(at), now()) + interval '1min' INTO room, frees_at
            FROM starts WHERE tenant = p_tenant AND user_id = who AND at > now() - interval '1min';
        -- What a turn will use is not known, so a budget lets in any number of them, or none.
        WHEN 'tokensPerDay' THEN
            SELECT CASE WHEN coalesce(sum(tokens), 0) >= allowed THEN 0 END, turnd_dawn(turnd_day(now()) + 1)
            INTO room, frees_at FROM meters WHERE tenant = p_tenant AND user_id = who AND day = turnd_day(now());
        WHEN 'costUsdPerMonth' THEN
            SELECT CASE WHEN coalesce(sum(cost_usd), 0) >= allowed THEN 0 END, turnd_dawn((turnd_month() + interval '1 month')::date)
            INTO room, frees_at FROM meters WHERE tenant = p_tenant AND user_id = who AND day >= turnd_month();
        END CASE;
        RETURN NEXT;
    END LOOP;
END $$;

-- The admissions of a flush that would pass a limit. The caller has locked the tenants. One that will fail for another
-- reason takes up room all the same, and the one that it displaces is tried again.
CREATE FUNCTION turnd_over_quota(p_limited text[], a_tenant text[], a_thread text[], a_turn uuid[], a_user text[])
RETURNS uuid[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH asking AS MATERIALIZED (
            SELECT tenant, turn, n, turnd_payer(tenant, thread, caller) AS payer
            FROM unnest(a_tenant, a_thread, a_turn, a_user) WITH ORDINALITY a (tenant, thread, turn, caller, n)
            WHERE tenant = ANY (p_limited)
        ), within_users AS (
            SELECT unnest((array_agg(n ORDER BY n))[:least(count(*), CASE WHEN payer IS NOT NULL THEN (
                SELECT min(room) FROM turnd_room(tenant, payer)
            ) END)]) AS n, tenant FROM asking GROUP BY tenant, payer
        ), within_tenants AS (
            SELECT unnest((array_agg(n ORDER BY n))[:least(count(*), (SELECT min(room) FROM turnd_room(tenant, NULL)))])
            FROM within_users GROUP BY tenant
        )
        SELECT turn FROM asking WHERE n <> ALL (ARRAY(TABLE within_tenants))
    );
END $$;

-- Adds to a tenant's meters what they lack of this month's ledger. A settlement changes both at once, so the
-- difference in one snapshot stays right while turns go on settling.
CREATE FUNCTION turnd_recount(p_tenant text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1953854063, hashtext(p_tenant));
    INSERT INTO meters AS m
    SELECT p_tenant, who, day, sum(tokens), sum(cost) FROM (
        SELECT who, turnd_day(settled_at), input_tokens + output_tokens, coalesce(cost_usd, 0)
        FROM ledger, unnest(ARRAY['', user_id]) who
        WHERE tenant = p_tenant AND settled_at >= turnd_dawn(turnd_month()) AND who IS NOT NULL
        UNION ALL
        SELECT user_id, day, -tokens, -cost_usd FROM meters WHERE tenant = p_tenant AND day >= turnd_month()
    ) both_sides (who, day, tokens, cost)
    GROUP BY who, day HAVING sum(tokens) <> 0 OR sum(cost) <> 0 ORDER BY who, day
    ON CONFLICT (tenant, user_id, day) DO UPDATE SET tokens = m.tokens + excluded.tokens, cost_usd = m.cost_usd + excluded.cost_usd;
END $$;

-- A flush with more than lines in it. Each group of arrays is a table, and no thread is in it twice. They are unnested
-- in a select list, which streams their rows. In FROM, each array would first be copied.
-- Returns the turns among the admissions and adoptions that the node now holds, also when the flush is a repeat.
CREATE FUNCTION turnd_flush(
    p_node bigint, p_number bigint, p_frames bytea, p_trim_from bigint, p_keep_from bigint,
    -- Admissions. a_index and a_replaces are set when a turn runs again. a_parent is used if a_branches.
    a_tenant text[], a_thread text[], a_turn uuid[], a_user text[], a_title text[], a_request text[],
    a_key text[], a_fingerprint bytea[], a_replaces uuid[], a_index integer[], a_branches boolean[], a_parent integer[],
    a_message_id text[], a_message text[], a_queued boolean[],
    -- Segments.
    g_tenant text[], g_turn uuid[], g_after integer[], g_last integer[], g_lines bytea[],
    -- Changes to locks: 'adopt', 'keep' or 'release'.
    l_tenant text[], l_thread text[], l_turn uuid[], l_action text[], l_progress text[],
    -- Settlements.
    s_tenant text[], s_turn uuid[], s_status text[], s_last integer[], s_receipt text[],
    s_message_id text[], s_message text[], s_outbox text[], s_ledger json
) RETURNS TABLE (held_turn uuid, held_index integer, held_history integer, held_user text) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan SET jit = off
-- Every stream of the node waits while a flush does.
SET lock_timeout = '200ms' AS $$
DECLARE
    -- The tenants with limits among those of the admissions and settlements, and the turns that these limits refuse.
    metered text[];
    refused uuid[] := '{}';
    is_new boolean := turnd_append(p_node, p_number, p_frames, p_trim_from, p_keep_from);
BEGIN
    IF is_new THEN
        -- Locked in one order and before any thread. One node at a time counts, and sees what the last one admitted.
        metered := ARRAY(SELECT id FROM tenants WHERE id = ANY (a_tenant || s_tenant) AND limited ORDER BY id FOR NO KEY UPDATE);
        IF metered && a_tenant THEN
            refused := turnd_over_quota(metered, a_tenant, a_thread, a_turn, a_user);
        END IF;

        -- Makes the new threads and locks the others that two nodes may want, in one order, so that they cannot deadlock.
        -- Only a new request brings a deleted thread back.
        IF cardinality(a_turn) + cardinality(l_turn) > 0 THEN
            INSERT INTO threads AS t (tenant, id, user_id, title, next_index, made_by)
            SELECT tenant, id, user_id, title, 1, CASE WHEN NOT queued THEN turn END FROM (
                SELECT unnest(a_tenant || l_tenant) tenant, unnest(a_thread || l_thread) id,
                    unnest(a_user) user_id, unnest(a_title) title, unnest(a_turn) turn, unnest(a_queued) queued
            ) touched
            WHERE turn IS NULL OR turn <> ALL (refused)
            ORDER BY tenant COLLATE "C", id COLLATE "C"
            ON CONFLICT (tenant, id) DO UPDATE SET deleted = false, user_id = excluded.user_id, created_at = now()
            WHERE t.deleted AND excluded.made_by IS NOT NULL;
        END IF;

        IF cardinality(a_turn) > 0 THEN
            RETURN QUERY WITH admitted AS (
                SELECT a.*, t.user_id AS owner, t.made_by IS NOT DISTINCT FROM a.turn AS is_first,
                    CASE WHEN t.made_by = a.turn THEN 0 ELSE coalesce(a.again, t.next_index) END AS turn_index,
                    CASE WHEN a.branches THEN a.parent WHEN t.made_by = a.turn THEN NULL ELSE (
                        SELECT m.position FROM messages m WHERE m.tenant = t.tenant AND m.thread_id = t.id
                        ORDER BY m.position DESC LIMIT 1
                    ) END AS follows
                FROM (
                    SELECT unnest(a_tenant) tenant, unnest(a_thread) thread, unnest(a_turn) turn, unnest(a_user) caller,
                        unnest(a_title) title, unnest(a_request) request, unnest(a_key) AS key,
                        unnest(a_fingerprint) fingerprint, unnest(a_replaces) replaces, unnest(a_index) again,
                        unnest(a_branches) branches, unnest(a_parent) parent, unnest(a_message_id) message_id,
                        unnest(a_message) message, unnest(a_queued) queued
                ) a
                JOIN LATERAL (
                    SELECT tenant, id, user_id, next_index, made_by FROM threads WHERE tenant = a.tenant AND id = a.thread OFFSET 0
                ) t ON a.turn <> ALL (refused)
                WHERE t.made_by = a.turn OR (
                    (a.caller IS NULL OR a.caller = t.user_id)
                    AND (a.again IS NULL OR a.again = t.next_index - 1)
                    AND (SELECT l.turn_id FROM locks l WHERE l.tenant = t.tenant AND l.thread_id = t.id) IS NULL
                    AND CASE WHEN a.queued THEN a.turn END IS NOT DISTINCT FROM (
                        SELECT q.turn_id FROM queue q WHERE q.tenant = t.tenant AND q.thread_id = t.id
                        ORDER BY q.patient, q.number LIMIT 1
                    )
                    AND (a.queued OR a.replaces IS NOT DISTINCT FROM (
                        SELECT k.turn_id FROM turn_keys k WHERE k.tenant = t.tenant AND k.thread_id = t.id AND k.key = a.key
                    ))
                    -- A message whose id is its key is added once, also if it first came without that key.
                    AND (a.queued OR a.branches OR (a.key = a.message_id) IS NOT TRUE OR (
                        SELECT m.position FROM messages m
                        WHERE m.tenant = t.tenant AND m.thread_id = t.id AND m.id = a.message_id LIMIT 1
                    ) IS NULL)
                )
            ), placed AS (
                SELECT *, CASE WHEN message IS NULL THEN follows ELSE 2 * turn_index END AS answers FROM admitted
            ), counted AS (
                INSERT INTO threads AS t (tenant, id, title, next_index)
                SELECT tenant, thread, title, turn_index + 1 FROM placed WHERE NOT is_first
                ON CONFLICT (tenant, id) DO UPDATE
                SET next_index = excluded.next_index, updated_at = now(), title = coalesce(t.title, excluded.title)
            ), asked AS (
                INSERT INTO messages
                SELECT tenant, thread, 2 * turn_index, follows, message_id, message FROM placed WHERE message IS NOT NULL
            ), dequeued AS (
                DELETE FROM queue q USING placed p WHERE p.queued AND q.turn_id = ANY (ARRAY[p.turn])
            ), keyed AS (
                INSERT INTO turn_keys
                SELECT tenant, thread, key, turn, fingerprint, turn_index, answers FROM placed WHERE key IS NOT NULL
                ON CONFLICT (tenant, thread_id, key) DO UPDATE SET turn_id = excluded.turn_id
            )
            INSERT INTO locks (tenant, thread_id, turn_id, node, user_id, turn_index, parent, has_history, request, flush, cancel)
            SELECT tenant, thread, turn, p_node, owner, turn_index, answers, follows IS NOT NULL, request, p_number,
                -- A later message interrupts this one in its turn.
                queued AND EXISTS (
                    SELECT FROM queue q
                    WHERE q.tenant = p.tenant AND q.thread_id = p.thread AND NOT q.patient AND q.turn_id <> p.turn
                )
            FROM placed p RETURNING turn_id, turn_index, CASE WHEN has_history THEN parent END, user_id;
        END IF;

        IF metered && a_tenant THEN
            INSERT INTO starts AS s
            SELECT a.tenant, who, date_trunc('second', now()), count(*)
            FROM unnest(a_tenant, a_turn) a (tenant, turn)
            JOIN locks l ON l.turn_id = ANY (ARRAY[a.turn]) AND l.node = p_node AND l.flush = p_number,
                unnest(ARRAY['', l.user_id]) who
            WHERE a.tenant = ANY (metered) AND who IS NOT NULL GROUP BY a.tenant, who
            ON CONFLICT (tenant, user_id, at) DO UPDATE SET turns = s.turns + excluded.turns;
        END IF;

        IF cardinality(g_turn) > 0 THEN
            INSERT INTO segments SELECT unnest(g_tenant), unnest(g_turn), unnest(g_last), unnest(g_after), unnest(g_lines);
        END IF;

        IF cardinality(l_turn) > 0 THEN
            UPDATE locks l
            SET node = CASE WHEN c.action <> 'release' THEN p_node END, progress = coalesce(c.progress, l.progress)
            FROM unnest(l_turn, l_action, l_progress) c (turn, action, progress)
            WHERE l.turn_id = ANY (ARRAY[c.turn])
                AND CASE WHEN c.action = 'adopt' THEN l.node IS NULL ELSE l.node = p_node END;
        END IF;

        IF cardinality(s_turn) > 0 THEN
            WITH freed AS (
                DELETE FROM locks l USING (
                    SELECT unnest(s_tenant) tenant, unnest(s_turn) turn, unnest(s_status) status, unnest(s_last) last_seq,
                        unnest(s_receipt) receipt, unnest(s_message_id) message_id, unnest(s_message) message,
                        unnest(s_outbox) outbox
                ) s
                WHERE l.turn_id = ANY (ARRAY[s.turn])
                RETURNING s.*, l.thread_id, l.user_id, l.turn_index, l.parent
            ), answered AS (
                INSERT INTO messages
                SELECT tenant, thread_id, 2 * turn_index + 1, parent, message_id, message FROM freed WHERE message IS NOT NULL
                ON CONFLICT (tenant, thread_id, position) DO UPDATE SET id = excluded.id, body = excluded.body
            ), announced AS (
                INSERT INTO outbox (tenant, turn_id, receipt) SELECT tenant, turn, outbox FROM freed WHERE outbox IS NOT NULL
            )
            INSERT INTO turns (tenant, id, thread_id, user_id, status, last_seq, receipt, answer)
            SELECT tenant, turn, thread_id, user_id, status, last_seq, receipt,
                CASE WHEN status = 'complete' AND message IS NOT NULL THEN 2 * turn_index + 1 END
            FROM freed;

            INSERT INTO ledger SELECT * FROM turnd_ledger_rows(s_ledger);
        END IF;

        IF metered && s_tenant THEN
            INSERT INTO meters AS m
            SELECT tenant, who, turnd_day(now()), sum(input_tokens + output_tokens), coalesce(sum(cost_usd), 0)
            FROM turnd_ledger_rows(s_ledger), unnest(ARRAY['', user_id]) who
            WHERE tenant = ANY (metered) AND who IS NOT NULL GROUP BY tenant, who ORDER BY tenant, who
            ON CONFLICT (tenant, user_id, day)
            DO UPDATE SET tokens = m.tokens + excluded.tokens, cost_usd = m.cost_usd + excluded.cost_usd;
        END IF;
    END IF;

    IF cardinality(l_turn) > 0 OR NOT is_new THEN
        RETURN QUERY SELECT l.turn_id, l.turn_index, CASE WHEN l.has_history THEN l.parent END, l.user_id
        FROM unnest(a_turn || l_turn) WITH ORDINALITY c (turn, n)
        JOIN locks l ON l.turn_id = ANY (ARRAY[c.turn]) AND l.node = p_node
        -- A queued turn may have been admitted before, and must not get a second actor.
        WHERE c.n > cardinality(a_turn) OR (l.flush = p_number AND NOT is_new);
    END IF;
END $$;

-- Returns once no flush of the node is in flight. One that takes too long belongs to a connection that has gone
-- silent, and is ended.
CREATE FUNCTION turnd_await_flush(p_node bigint) RETURNS void LANGUAGE plpgsql SET lock_timeout = '500ms' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(p_node);
EXCEPTION WHEN lock_not_available THEN
    PERFORM pg_terminate_backend(pid) FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND (classid::bigint << 32) | objid::bigint = p_node
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
    PERFORM pg_advisory_xact_lock(p_node);
END $$;
