-- Every table of tenant data leads its key with the tenant. Ids compare as bytes, which is fast and gives all
-- nodes one lock order. There are no foreign keys: the flush writes related rows together, and pays for no checks.
--
-- JSON is kept as text, since jsonb refuses \u0000 and respells numbers. Logs are bytea.

CREATE TABLE cluster (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- Signs user tokens and the calls between nodes.
    secret bytea NOT NULL,
    -- A migration that older releases cannot run beside raises this to its own number.
    oldest_schema integer NOT NULL,
    -- The row's lock puts audit records in the order of their commits, which a sequence would not.
    last_audit bigint NOT NULL DEFAULT 0
);
INSERT INTO cluster (secret, oldest_schema)
VALUES (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()), 1);

-- A deleted tenant leaves its row, since the ledger and the audit log still name it.
CREATE TABLE tenants (
    id text COLLATE "C" PRIMARY KEY,
    status text NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'suspended', 'deleting', 'deleted')),
    settings jsonb NOT NULL DEFAULT '{}',
    -- Whether the flush has anything to check or to count for it.
    limited boolean GENERATED ALWAYS AS (
        status <> 'active' OR settings @? '$.limits.*' OR settings @? '$.userLimits.*'
    ) STORED,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX tenants_with_retention ON tenants (id) WHERE settings @? '$.retention.threadSeconds';

CREATE TABLE audit (
    id bigint PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT now(),
    tenant text COLLATE "C",
    action text NOT NULL,
    detail text NOT NULL,
    actor text,
    address text
);
CREATE INDEX audit_by_tenant ON audit (tenant, id);

-- In the next three tables, an empty user_id stands for the whole tenant.

-- The turns that a limited tenant started in each second of the last minute.
CREATE TABLE starts (
    tenant text COLLATE "C",
    user_id text COLLATE "C",
    at timestamptz,
    turns integer NOT NULL,
    PRIMARY KEY (tenant, user_id, at)
) WITH (vacuum_truncate = false);

-- The ledger's sums for a limited tenant, for each day of this month.
CREATE TABLE meters (
    tenant text COLLATE "C",
    user_id text COLLATE "C",
    day date,
    tokens bigint NOT NULL,
    cost_usd numeric NOT NULL,
    PRIMARY KEY (tenant, user_id, day)
) WITH (vacuum_truncate = false);
CREATE INDEX meters_by_day ON meters (day);

-- A user or a tenant that is being deleted.
CREATE TABLE erasures (
    tenant text COLLATE "C",
    user_id text COLLATE "C",
    -- Later threads stay.
    made_before timestamptz NOT NULL,
    -- It has run to its end once.
    repeat boolean NOT NULL DEFAULT false,
    due_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, user_id)
);

CREATE TABLE keys (
    id text COLLATE "C" PRIMARY KEY,
    tenant text COLLATE "C" NOT NULL,
    -- SHA-256 of the whole key, which is random and so needs no slow hash.
    hash bytea NOT NULL,
    name text,
    expires_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX keys_by_tenant ON keys (tenant);
CREATE INDEX keys_by_expiry ON keys (expires_at) WHERE expires_at IS NOT NULL;

-- A deleted thread leaves its row, emptied, so that no turn index is used twice.
CREATE TABLE threads (
    tenant text COLLATE "C",
    id text COLLATE "C",
    user_id text COLLATE "C",
    title text,
    metadata text,
    next_index integer NOT NULL,
    -- The turn whose admission made the row, and has counted itself in next_index.
    made_by uuid,
    deleted boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, id)
);
CREATE INDEX threads_by_update ON threads (tenant, updated_at) WHERE NOT deleted;
CREATE INDEX threads_by_user ON threads (tenant, user_id, updated_at) WHERE NOT deleted AND user_id IS NOT NULL;

-- Turn n has its question at position 2n and its answer at 2n + 1. Imported messages have negative positions.
-- The last position is the tip of the active branch.
CREATE TABLE messages (
    tenant text COLLATE "C",
    thread_id text COLLATE "C",
    position integer,
    parent integer,
    id text COLLATE "C" NOT NULL,
    body text NOT NULL,
    -- A search for an id reads none of the thread's rows, which lie all over the table.
    PRIMARY KEY (tenant, thread_id, position) INCLUDE (id)
);

-- A running turn, and so its thread's lock. The row holds all that another node needs to take the turn over.
CREATE TABLE locks (
    tenant text COLLATE "C",
    thread_id text COLLATE "C",
    turn_id uuid NOT NULL,
    -- Null while the turn waits for a node to adopt it.
    node bigint,
    user_id text COLLATE "C",
    turn_index integer NOT NULL,
    -- The position of the message that the answer follows.
    parent integer,
    -- False on a thread's first turn, which need not read its messages.
    has_history boolean NOT NULL,
    request text NOT NULL,
    -- The attempts and the cursor, as of the last segment.
    progress text,
    -- How many of its owners have died.
    adoptions integer NOT NULL DEFAULT 0,
    cancel boolean NOT NULL DEFAULT false,
    -- The number of the flush that admitted it.
    flush bigint NOT NULL,
    PRIMARY KEY (tenant, thread_id),
    -- Without the tenant, or a plan that was made for an empty table might look for a thread in this index.
    UNIQUE (turn_id)
) WITH (vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX locks_orphaned ON locks (turn_id) WHERE node IS NULL;
CREATE INDEX locks_by_user ON locks (tenant, user_id) WHERE user_id IS NOT NULL;
CREATE INDEX locks_cancelled ON locks (node) WHERE cancel;

-- Turns that wait for their thread. Those that interrupt are not patient, and so come first.
CREATE TABLE queue (
    tenant text COLLATE "C",
    thread_id text COLLATE "C",
    patient boolean,
    number bigint GENERATED ALWAYS AS IDENTITY,
    turn_id uuid NOT NULL,
    user_id text COLLATE "C",
    key text COLLATE "C",
    fingerprint bytea NOT NULL,
    request text NOT NULL,
    claimed_until timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, thread_id, patient, number),
    UNIQUE (turn_id)
) WITH (vacuum_truncate = false);

-- A settled run. Rows are only ever inserted, so the key makes settling twice impossible.
CREATE TABLE turns (
    tenant text COLLATE "C",
    id uuid,
    thread_id text COLLATE "C" NOT NULL,
    user_id text COLLATE "C",
    status text NOT NULL CHECK (status IN ('complete', 'error', 'cancelled', 'gated', 'withdrawn')),
    last_seq integer NOT NULL,
    settled_at timestamptz NOT NULL DEFAULT now(),
    receipt text NOT NULL,
    -- The position of a complete run's message, which nothing replaces. The receipt then leaves its finalText out.
    answer integer,
    PRIMARY KEY (tenant, id)
);
CREATE INDEX turns_by_thread ON turns (tenant, thread_id, settled_at);
CREATE VIEW receipts AS
SELECT t.tenant, t.id, t.user_id, t.receipt, m.body AS answer
FROM turns t LEFT JOIN messages m ON m.tenant = t.tenant AND m.thread_id = t.thread_id AND m.position = t.answer;

-- A client's idempotency key, and the latest run that it started.
CREATE TABLE turn_keys (
    tenant text COLLATE "C",
    thread_id text COLLATE "C",
    key text COLLATE "C",
    turn_id uuid NOT NULL,
    fingerprint bytea NOT NULL,
    turn_index integer NOT NULL,
    parent integer,
    PRIMARY KEY (tenant, thread_id, key)
);

-- One row for each attempt of a settled run. It holds no content, and outlives the thread.
CREATE TABLE ledger (
    tenant text COLLATE "C",
    settled_at timestamptz,
    turn_id uuid,
    attempt integer,
    user_id text COLLATE "C",
    model text NOT NULL,
    -- False for an attempt that was abandoned for another.
    served boolean NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    cache_read_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    cost_usd numeric,
    estimated boolean NOT NULL,
    PRIMARY KEY (tenant, settled_at, turn_id, attempt)
);
CREATE INDEX ledger_by_user ON ledger (tenant, user_id, settled_at) WHERE user_id IS NOT NULL;

-- An upload that was too large to be inlined.
CREATE TABLE files (
    tenant text COLLATE "C",
    id uuid,
    user_id text COLLATE "C",
    name text NOT NULL,
    media_type text NOT NULL,
    size bigint NOT NULL,
    -- Null if they are in the bucket.
    bytes bytea,
    -- The threads that may use it. A turn that named it may have been refused afterwards.
    threads text[] NOT NULL DEFAULT '{}',
    -- All that is left to do is to remove its object.
    deleted boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- When the sweeper looks at it. Null once a message is known to name it.
    due_at timestamptz,
    PRIMARY KEY (tenant, id)
);
ALTER TABLE files ALTER bytes SET STORAGE EXTERNAL;
CREATE INDEX files_by_thread ON files USING gin (threads);
CREATE INDEX files_by_user ON files (tenant, user_id) WHERE NOT deleted;
CREATE INDEX files_due ON files (due_at) WHERE due_at IS NOT NULL;

-- The lines after_seq + 1 to last_seq of one log.
CREATE TABLE segments (
    tenant text COLLATE "C",
    turn_id uuid,
    last_seq integer,
    after_seq integer NOT NULL,
    lines bytea NOT NULL,
    PRIMARY KEY (tenant, turn_id, last_seq)
) WITH (autovacuum_vacuum_scale_factor = 0.05);

-- One row for each flush: the new lines of all of a node's turns. A row lives for seconds.
-- Truncating the table would lock every flush out, so its free pages are reused instead.
CREATE TABLE journal (
    node bigint,
    number bigint,
    frames bytea NOT NULL,
    PRIMARY KEY (node, number)
) WITH (vacuum_truncate = false, autovacuum_vacuum_cost_delay = 0, toast_tuple_target = 8160);

CREATE TABLE nodes (
    id bigint PRIMARY KEY,
    address text,
    version text NOT NULL,
    fenced boolean NOT NULL DEFAULT false,
    started_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
) WITH (vacuum_truncate = false);

-- A settled run that the product has not yet heard of. The receipt here has no content: it is sent if the
-- thread was deleted meanwhile, so that the turn is still billed.
CREATE TABLE outbox (
    tenant text COLLATE "C",
    turn_id uuid,
    receipt text NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    last_error text,
    created_at timestamptz NOT NULL DEFAULT now(),
    -- Null once turnd has given up.
    due_at timestamptz DEFAULT now(),
    PRIMARY KEY (tenant, turn_id)
) WITH (vacuum_truncate = false);
CREATE INDEX outbox_due ON outbox (tenant, due_at) WHERE due_at IS NOT NULL;

-- lz4 costs less than writing the bytes that it saves. The default method would cost more than the rest of a flush,
-- so a server that was built without lz4 stores these columns as they are.
DO $$
DECLARE
    has_lz4 boolean := (SELECT 'lz4' = ANY (enumvals) FROM pg_settings WHERE name = 'default_toast_compression');
    bulky text;
BEGIN
    FOREACH bulky IN ARRAY ARRAY[
        'journal ALTER frames', 'segments ALTER lines', 'messages ALTER body', 'turns ALTER receipt', 'locks ALTER request'
    ] LOOP
        EXECUTE 'ALTER TABLE ' || bulky || CASE WHEN has_lz4 THEN ' SET COMPRESSION lz4' ELSE ' SET STORAGE EXTERNAL' END;
    END LOOP;
END $$;

-- With statistics, a tenant that came after the last ANALYZE would count as having no rows, and any index that begins
-- with the tenant as good enough to find one by its key. Without them, all tenants get the same plans.
DO $$
DECLARE
    indexed text;
BEGIN
    FOREACH indexed IN ARRAY ARRAY['threads', 'locks', 'queue', 'turns', 'ledger', 'files', 'outbox'] LOOP
        EXECUTE 'ALTER TABLE ' || indexed || ' ALTER tenant SET STATISTICS 0';
    END LOOP;
END $$;
