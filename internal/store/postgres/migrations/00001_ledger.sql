-- The ledger is an ordered map. A row's version is new with each write, and 0 stands for no row.
CREATE TABLE sidecar_ledger (
    key     bytea PRIMARY KEY,
    version bigint NOT NULL,
    value   bytea NOT NULL
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);

-- Long values are encrypted, so they would not compress.
ALTER TABLE sidecar_ledger ALTER COLUMN value SET STORAGE EXTERNAL;

-- The functions keep their plans, which may have been made while the table was empty. So each is held to the index.

CREATE FUNCTION sidecar_get(keys bytea[]) RETURNS SETOF sidecar_ledger
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY SELECT * FROM sidecar_ledger l WHERE l.key = ANY (keys);
END
$$;

-- A page of the keys from low up to but not including high. It ends early past 4 MiB.
CREATE FUNCTION sidecar_scan(low bytea, high bytea, backwards boolean, most integer) RETURNS SETOF sidecar_ledger
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    page  refcursor;
    item  sidecar_ledger;
    bytes bigint := 0;
BEGIN
    IF backwards THEN
        OPEN page FOR SELECT * FROM sidecar_ledger l WHERE l.key >= low AND l.key < high ORDER BY l.key DESC;
    ELSE
        OPEN page FOR SELECT * FROM sidecar_ledger l WHERE l.key >= low AND l.key < high ORDER BY l.key;
    END IF;
    FOR n IN 1..most LOOP
        FETCH page INTO item;
        EXIT WHEN NOT FOUND;
        RETURN NEXT item;
        bytes := bytes + octet_length(item.value);
        EXIT WHEN bytes >= 4194304;
    END LOOP;
    CLOSE page;
END
$$;

-- Makes the writes of each group whose reads still hold; a null value deletes. It gives the reads that do not, by
-- their place in the arrays. stripes are the locks of all the keys, in ascending order. Only the first
-- few short values come with them.
CREATE FUNCTION sidecar_write(
    stripes integer[], read_groups integer[], read_keys bytea[], read_versions bigint[],
    write_groups integer[], write_keys bytea[], write_values bytea[], new_version bigint,
    OUT stale_place bigint, OUT stale_version bigint, OUT stale_value bytea
) RETURNS SETOF record
LANGUAGE plpgsql VOLATILE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '5s'
AS $$
DECLARE
    space   integer := 'sidecar_ledger'::regclass::oid::integer;
    refused integer[] := '{}';
BEGIN
    PERFORM pg_advisory_xact_lock(space, stripe) FROM unnest(stripes) stripe;

    FOR stale_place, stale_version, stale_value IN
        SELECT r.place, coalesce(l.version, 0), CASE WHEN octet_length(l.value) <= 8192 THEN l.value END
        FROM unnest(read_keys, read_versions) WITH ORDINALITY r (key, version, place)
        LEFT JOIN sidecar_ledger l ON l.key = r.key
        WHERE coalesce(l.version, 0) <> r.version
    LOOP
        refused := refused || read_groups[stale_place];
        IF cardinality(refused) > 16 THEN
            stale_value := NULL;
        END IF;
        RETURN NEXT;
    END LOOP;

    DELETE FROM sidecar_ledger l WHERE l.key = ANY (ARRAY(
        SELECT w.key FROM unnest(write_groups, write_keys, write_values) w (grp, key, value)
        WHERE w.value IS NULL AND w.grp <> ALL (refused)));

    INSERT INTO sidecar_ledger (key, version, value)
    SELECT w.key, new_version, w.value FROM unnest(write_groups, write_keys, write_values) w (grp, key, value)
    WHERE w.value IS NOT NULL AND w.grp <> ALL (refused)
    ON CONFLICT (key) DO UPDATE SET version = excluded.version, value = excluded.value;
END
$$;

-- Locks, writes and commits within one message from the client, so a connection that goes silent holds no lock.
CREATE PROCEDURE sidecar_commit(
    stripes integer[], read_groups integer[], read_keys bytea[], read_versions bigint[],
    write_groups integer[], write_keys bytea[], write_values bytea[], new_version bigint,
    INOUT stale_places bigint[], INOUT stale_versions bigint[], INOUT stale_values bytea[]
)
LANGUAGE plpgsql
AS $$
BEGIN
    -- Under a stricter level the snapshot would be older than the locks.
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    SELECT array_agg(stale_place), array_agg(stale_version), array_agg(stale_value) INTO stale_places, stale_versions, stale_values
    FROM sidecar_write(stripes, read_groups, read_keys, read_versions, write_groups, write_keys, write_values, new_version);
    COMMIT;
END
$$;
