-- It takes no lock on any of the tables, so a migration never holds it up.
SELECT json_build_object(
    'version', current_setting('server_version_num')::int,
    'wal_level', current_setting('wal_level'),
    'synchronous_standbys', current_setting('synchronous_standby_names'),
    'slot_limit_mb', (SELECT setting::bigint FROM pg_settings WHERE name = 'max_slot_wal_keep_size'),
    'free_slots', current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
    'end', CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() - '0/0' END,
    'publication', (
        SELECT json_build_object(
            'version', concat(oid, '.', xmin),
            'is_whole', pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot,
            'members', ARRAY(
                SELECT json_build_array(member.oid::bigint, concat(relnamespace::regnamespace, '.', quote_ident(relname)))
                FROM pg_class member JOIN pg_publication_rel ON prrelid = member.oid WHERE prpubid = pg_publication.oid),
            'note', obj_description(oid, 'pg_publication'))
        FROM pg_publication WHERE pubname = given.name),
    'slot', (
        SELECT json_build_object(
            'is_ours', coalesce(database = current_database() AND plugin = 'pgoutput', false),
            'is_active', active,
            'kept_from', CASE WHEN wal_status <> 'lost' THEN restart_lsn - '0/0' END,
            'confirmed', confirmed_flush_lsn - '0/0')
        FROM pg_replication_slots WHERE slot_name = given.name),
    'tables', (
        SELECT json_agg(CASE WHEN root.oid IS NOT NULL THEN json_build_object(
            'columns', (
                SELECT coalesce(json_agg(json_build_object(
                    'name', attname,
                    'kind', CASE WHEN base.typtype = 'e' THEN 'enum' ELSE base.typname END,
                    'generated', attgenerated,
                    'version', concat(attribute.xmin, ARRAY(
                        SELECT enumlabel FROM pg_enum WHERE enumtypid IN (base.oid, base.typelem) ORDER BY oid))) ORDER BY attnum), '[]')
                FROM pg_attribute attribute
                JOIN pg_type own ON own.oid = atttypid
                JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
                WHERE attrelid = root.oid AND attnum > 0 AND NOT attisdropped),
            'parts', (
                WITH RECURSIVE family (id, parent, depth) AS (
                    SELECT root.oid, root.oid, 0
                    UNION SELECT inhrelid, inhparent, depth + 1 FROM pg_inherits JOIN family ON inhparent = id)
                SELECT json_agg(json_build_object(
                    'id', id::bigint,
                    'name', concat(relnamespace::regnamespace, '.', quote_ident(relname)),
                    'kind', relkind,
                    'is_logged', relpersistence = 'p',
                    'is_partition', relispartition AND depth > 0,
                    'attachment', (SELECT min(xmin::text) FROM pg_inherits WHERE inhrelid = id AND depth > 0),
                    'identity', relreplident,
                    'index', (SELECT indexrelid::bigint FROM pg_index WHERE indrelid = id AND indisreplident),
                    'key', ARRAY(
                        SELECT attname FROM pg_index
                        JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
                        WHERE indrelid = id AND indisvalid AND indimmediate
                            AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
                        ORDER BY attnum),
                    'membership', (
                        SELECT json_build_object('id', member.oid::bigint, 'is_whole',
                            to_jsonb(member) ->> 'prqual' IS NULL AND to_jsonb(member) ->> 'prattrs' IS NULL)
                        FROM pg_publication_rel member JOIN pg_publication publication ON publication.oid = prpubid
                        WHERE pubname = given.name AND prrelid = CASE WHEN relispartition THEN root.oid ELSE id END)
                    ) ORDER BY depth, id)
                FROM family JOIN pg_class ON pg_class.oid = id)) END ORDER BY number)
        FROM unnest(given.tables) WITH ORDINALITY AS named (name, number)
        LEFT JOIN pg_class root ON root.oid = to_regclass(named.name)))
FROM given
