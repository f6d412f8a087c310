-- Puts a turn in its thread's queue. Returns 'queued', 'full', or 'changed' if the request must be looked at again.
CREATE FUNCTION turnd_enqueue(
    p_tenant text, p_user text, p_thread text, p_turn uuid, p_key text, p_fingerprint bytea, p_request text,
    p_urgent boolean, p_most bigint
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    owner text;
    waiting bigint;
BEGIN
    SELECT user_id INTO owner FROM threads
    WHERE tenant = p_tenant AND id = p_thread AND NOT deleted AND (p_user IS NULL OR user_id = p_user) FOR UPDATE;
    IF NOT FOUND
        OR EXISTS (SELECT FROM queue WHERE tenant = p_tenant AND thread_id = p_thread AND key = p_key)
        OR EXISTS (SELECT FROM turn_keys WHERE tenant = p_tenant AND thread_id = p_thread AND key = p_key)
    THEN
        RETURN 'changed';
    END IF;
    SELECT count(*) INTO waiting FROM queue WHERE tenant = p_tenant AND thread_id = p_thread;
    IF waiting >= p_most THEN
        RETURN 'full';
    ELSIF waiting = 0 AND NOT EXISTS (SELECT FROM locks WHERE tenant = p_tenant AND thread_id = p_thread) THEN
        RETURN 'changed';
    END IF;
    INSERT INTO queue (tenant, thread_id, patient, turn_id, user_id, key, fingerprint, request)
    VALUES (p_tenant, p_thread, NOT p_urgent, p_turn, owner, p_key, p_fingerprint, p_request);
    UPDATE locks SET cancel = true WHERE p_urgent AND tenant = p_tenant AND thread_id = p_thread;
    RETURN 'queued';
END $$;
