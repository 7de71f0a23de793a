DROP PROCEDURE sidecar_commit;

-- Locks, writes and commits within one message from the client, so a connection that goes silent holds no lock.
-- It writes nothing unless the pinned row, if one is given, still has its version.
CREATE PROCEDURE sidecar_commit(
    path text, pinned_key bytea, pinned_version bigint,
    stripes integer[], read_groups integer[], read_keys bytea[], read_versions bigint[],
    write_groups integer[], write_keys bytea[], write_values bytea[], new_version bigint,
    INOUT replaced boolean, INOUT stale_places bigint[], INOUT stale_versions bigint[], INOUT stale_values bytea[]
)
LANGUAGE plpgsql
AS $$
BEGIN
    -- Under a stricter level the snapshot would be older than the locks.
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM set_config('search_path', path, true);
    IF current_setting('synchronous_commit') <> 'remote_apply' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    -- A warning is the only sign that the wait for a standby was cancelled.
    SET LOCAL client_min_messages = warning;

    replaced := pinned_key IS NOT NULL AND NOT EXISTS (SELECT FROM sidecar_get(ARRAY[pinned_key]) l WHERE l.version = pinned_version);
    IF replaced THEN
        RETURN;
    END IF;
    SELECT array_agg(stale_place), array_agg(stale_version), array_agg(stale_value) INTO stale_places, stale_versions, stale_values
    FROM sidecar_write(stripes, read_groups, read_keys, read_versions, write_groups, write_keys, write_values, new_version);

    -- What was read may come from a commit whose wait was cancelled, and only a transaction that writes waits for the
    -- standby. A row lock is such a write, and this one blocks nobody.
    IF current_setting('synchronous_standby_names') <> '' AND txid_current_if_assigned() IS NULL THEN
        PERFORM FROM sidecar_ledger l ORDER BY l.key LIMIT 1 FOR KEY SHARE;
    END IF;
    COMMIT;
END
$$;
