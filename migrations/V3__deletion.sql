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
    DELETE FROM turn_keys WHERE tenant = p_tenant AND thread_id = p_thread;
    WITH gone AS (DELETE FROM turns WHERE tenant = p_tenant AND thread_id = p_thread RETURNING id)
    DELETE FROM segments WHERE tenant = p_tenant AND turn_id = ANY (ARRAY(SELECT id FROM gone));
    RETURN true;
END $$;
