-- The one way in which files go. Of one in the bucket an emptied row stays, until a node has removed its object.
CREATE FUNCTION turnd_discard_files(p_tenant text, p_ids uuid[]) RETURNS void LANGUAGE sql AS $$
    DELETE FROM files WHERE tenant = p_tenant AND id = ANY (p_ids) AND bytes IS NOT NULL;
    UPDATE files SET deleted = true, due_at = now(), user_id = NULL, name = '', media_type = '', threads = '{}'
    WHERE tenant = p_tenant AND id = ANY (p_ids) AND NOT deleted;
$$;

-- Deletes some of a user's files, or without a user some of the tenant's. False if there were none left.
CREATE FUNCTION turnd_delete_files(p_tenant text, p_user text) RETURNS boolean LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    ids uuid[] := ARRAY(
        SELECT id FROM files WHERE tenant = p_tenant AND (p_user IS NULL OR user_id = p_user) AND NOT deleted LIMIT 100
    );
BEGIN
    PERFORM turnd_discard_files(p_tenant, ids);
    RETURN ids <> '{}';
END $$;

-- Keeps the due files that a message names and deletes the others. Returns how many it looked at.
CREATE FUNCTION turnd_expire_files(p_limit bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    f record;
    seen bigint := 0;
BEGIN
    FOR f IN
        SELECT tenant, id, threads FROM files WHERE due_at <= now() AND NOT deleted LIMIT p_limit FOR UPDATE SKIP LOCKED
    LOOP
        seen := seen + 1;
        IF EXISTS (
            SELECT FROM messages m
            WHERE m.tenant = f.tenant AND m.thread_id = ANY (f.threads) AND strpos(m.body, f.id::text) > 0
        ) THEN
            UPDATE files SET due_at = NULL WHERE tenant = f.tenant AND id = f.id;
        ELSIF EXISTS (SELECT FROM locks l WHERE l.tenant = f.tenant AND l.thread_id = ANY (f.threads))
            OR EXISTS (SELECT FROM queue q WHERE q.tenant = f.tenant AND q.thread_id = ANY (f.threads))
        THEN
            -- A turn that is running or queued may need it.
            UPDATE files SET due_at = now() + interval '1h' WHERE tenant = f.tenant AND id = f.id;
        ELSE
            PERFORM turnd_discard_files(f.tenant, ARRAY[f.id]);
        END IF;
    END LOOP;
    RETURN seen;
END $$;

-- Takes a thread's files from it, and deletes those that no other thread has. The sweeper checks the others again.
CREATE FUNCTION turnd_detach_files(p_tenant text, p_thread text) RETURNS void LANGUAGE plpgsql
-- A plan for the average tenant would read all the files of a large one.
SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    unused uuid[];
BEGIN
    WITH detached AS (
        UPDATE files SET threads = array_remove(threads, p_thread), due_at = coalesce(due_at, now())
        WHERE tenant = p_tenant AND threads @> ARRAY[p_thread] RETURNING id, threads
    )
    SELECT array_agg(id) INTO unused FROM detached WHERE threads = '{}';
    PERFORM turnd_discard_files(p_tenant, unused);
END $$;

-- Deletes a thread's content. False if a turn is running or queued on it. The ledger and undelivered receipts stay.
CREATE FUNCTION turnd_delete_thread(p_tenant text, p_user text, p_thread text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM threads WHERE tenant = p_tenant AND id = p_thread AND (p_user IS NULL OR user_id = p_user) FOR UPDATE;
    IF NOT FOUND THEN
        RETURN true;
    ELSIF EXISTS (SELECT FROM locks WHERE tenant = p_tenant AND thread_id = p_thread)
        OR EXISTS (SELECT FROM queue WHERE tenant = p_tenant AND thread_id = p_thread)
    THEN
        RETURN false;
    END IF;
    UPDATE threads SET deleted = true, user_id = NULL, title = NULL, metadata = NULL
    WHERE tenant = p_tenant AND id = p_thread;
    DELETE FROM messages WHERE tenant = p_tenant AND thread_id = p_thread;
    PERFORM turnd_detach_files(p_tenant, p_thread);
    DELETE FROM turn_keys WHERE tenant = p_tenant AND thread_id = p_thread;
    WITH gone AS (DELETE FROM turns WHERE tenant = p_tenant AND thread_id = p_thread RETURNING id)
    DELETE FROM segments WHERE tenant = p_tenant AND turn_id = ANY (ARRAY(SELECT id FROM gone));
    RETURN true;
END $$;

-- Locks and returns threads that have been idle for longer than their tenant keeps them, from the tenant p_from on.
-- The settings make it stop at the first few, however many a tenant has.
CREATE FUNCTION turnd_idle_threads(p_from text, p_limit bigint) RETURNS TABLE (tenant text, id text) LANGUAGE sql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    SELECT t.* FROM tenants, LATERAL (
        SELECT t.tenant, t.id FROM threads t
        WHERE t.tenant = tenants.id AND NOT deleted
            AND updated_at < now() - (settings #>> '{retention,threadSeconds}')::float8 * interval '1s'
            AND (SELECT turn_id FROM locks WHERE tenant = t.tenant AND thread_id = t.id) IS NULL
            AND (SELECT turn_id FROM queue WHERE tenant = t.tenant AND thread_id = t.id LIMIT 1) IS NULL
        ORDER BY updated_at LIMIT p_limit FOR UPDATE SKIP LOCKED
    ) t WHERE settings @? '$.retention.threadSeconds' AND tenants.id >= p_from ORDER BY tenants.id LIMIT p_limit
$$;
