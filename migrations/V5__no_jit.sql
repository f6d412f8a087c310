-- turnd's statements take less time than compiling them does, but their estimated cost passes jit_above_cost once the
-- tables are large. A setting of the role reaches each new connection, also behind PgBouncer.
DO $$
BEGIN
    EXECUTE format('ALTER ROLE SESSION_USER IN DATABASE %I SET jit = off', current_database());
EXCEPTION WHEN insufficient_privilege THEN
    -- The session has switched to another role.
    RAISE WARNING 'turnd runs best after: ALTER ROLE % SET jit = off', session_user;
END $$;
